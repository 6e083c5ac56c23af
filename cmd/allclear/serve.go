package main

import (
	"net"
	"strconv"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/spf13/cobra"

	"github.com/allclear-io/allclear/internal/remote"
	"github.com/allclear-io/allclear/internal/service"
	"github.com/allclear-io/allclear/internal/wire"
)

func (a *app) serveCommand() *cobra.Command {
	var listen, httpAddress string
	var allowDrain bool
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the service, for subscribers and for commands with --server",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			host, portText, _ := net.SplitHostPort(listen)
			port, err := strconv.Atoi(portText)
			if err != nil || !net.ParseIP(host).IsLoopback() {
				return wire.Usagef("--listen needs a loopback HOST:PORT")
			}
			orchestrators, err := a.orchestrators()
			if err != nil {
				return err
			}
			folder, err := a.openFolder()
			if err != nil {
				return err
			}
			if err := folder.Own(&server.Options{Host: host, Port: port}); err != nil {
				return err
			}
			conn, err := folder.Connect(remote.Options()...)
			if err != nil {
				return err
			}
			e, err := a.newEngine(cmd.Context(), conn, 1, intent(allowDrain))
			if err != nil {
				return err
			}
			listener, err := net.Listen("tcp", httpAddress)
			if err != nil {
				return err
			}
			a.log.Info().Str("nats", folder.ClientURL()).Stringer("http", listener.Addr()).Msg("serving")
			return (&service.Service{Conn: conn, Engine: e, Orchestrators: orchestrators, HTTP: listener}).Run(cmd.Context())
		},
	}
	cmd.Flags().StringVar(&listen, "listen", "127.0.0.1:4222", "HOST:PORT of the embedded NATS server")
	cmd.Flags().StringVar(&httpAddress, "http", "127.0.0.1:8080", "HOST:PORT of the HTTP server")
	cmd.Flags().BoolVar(&allowDrain, "allow-drain", false, "let requests cordon, evict and scale with the service's rights")
	return cmd
}
