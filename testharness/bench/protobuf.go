package main

import (
	"encoding/binary"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

type message interface{ Marshal() ([]byte, error) }

func marshal(m message) []byte {
	encoded, err := m.Marshal()
	if err != nil {
		panic(err) // generated code, given the benchmark's own objects
	}
	return encoded
}

// envelope encodes an object as the API server does.
func envelope(apiVersion, kind string, object message) []byte {
	return append([]byte("k8s\x00"), marshal(&runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: apiVersion, Kind: kind}, Raw: marshal(object)})...)
}

func watchFrame(change watch.EventType, kind string, object message) []byte {
	event := marshal(&metav1.WatchEvent{Type: string(change), Object: runtime.RawExtension{Raw: envelope("v1", kind, object)}})
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(event))), event...)
}

func reply(w http.ResponseWriter, apiVersion, kind string, object message) {
	w.Header().Set("Content-Type", runtime.ContentTypeProtobuf)
	_, _ = w.Write(envelope(apiVersion, kind, object)) // the client may have left
}
