package when

import (
	"strings"
	"testing"
	"time"
)

func TestWindowOpens(t *testing.T) {
	for _, c := range []struct{ window, now, opens string }{
		{"Mon-Fri 22:00-05:00 Europe/Berlin", "2026-01-05T21:00:00Z", ""},
		{"Mon-Fri 22:00-05:00 Europe/Berlin", "2026-01-10T03:59:00Z", ""}, // Friday's night
		{"Mon-Fri 22:00-05:00 Europe/Berlin", "2026-01-10T04:00:00Z", "2026-01-12T21:00:00Z"},
		{"Mon-Fri 22:00-05:00 Europe/Berlin", "2026-01-05T02:00:00Z", "2026-01-05T21:00:00Z"}, // Sunday's is not in it
		{"Fri-Mon,Wed 00:00-24:00 UTC", "2026-01-06T10:00:30Z", "2026-01-07T00:00:00Z"},
		{"Sun 02:00-03:00 Europe/Berlin", "2026-03-29T00:00:00Z", "2026-04-05T00:00:00Z"}, // the clocks skip that hour
		{"9:00-17:00 UTC", "2026-01-06T08:00:00Z", "2026-01-06T09:00:00Z"},
		{"22:00-5:00 UTC", "2026-01-06T04:00:00Z", ""},
		{"08:00-09:00 UTC", "2026-01-06T09:00:00Z", "2026-01-07T08:00:00Z"},
	} {
		w, err := ParseWindow(c.window)
		now, _ := time.Parse(time.RFC3339, c.now)
		want, _ := time.Parse(time.RFC3339, c.opens)
		if got := w.Opens(now); err != nil || !got.Equal(want) {
			t.Errorf("%s at %s opens at %s, error %v; want %q", c.window, c.now, got, err, c.opens)
		}
	}
}

func TestAmbiguousWindows(t *testing.T) {
	for text, want := range map[string]string{
		"Mon-Fri 22:00-05:00": "time zone", "Mon 22:00-05:00 EST": "one time zone", "Mon 22:00-05:00 Local": "one time zone", "": "time zone",
		"Mon 10:00-10:00 UTC": "never or all day", "Mon 9-5 UTC": "24-hour", "Mon 9:00-5:00 UTC": "24-hour", "Mon 09:00-24:30 UTC": "24-hour",
		"T 09:00-10:00 UTC": "not a day", "Mon-Mon 09:00-10:00 UTC": "not a day",
	} {
		if _, err := ParseWindow(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", text, err, want)
		}
	}
}
