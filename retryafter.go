package respite

import (
	"net/http"
	"strconv"
	"strings"
	"time"
)

// Only so much of a header is read, so that a huge one costs nothing.
const (
	maxHeaderLines = 8
	maxHeaderBytes = 1024 // of each line
)

// ParseRetryAfter returns how long a response's headers ask the client to wait.
// It reads Retry-After-Ms, Retry-After, and the reset of a quota that is spent,
// in that order. Dates are measured against the Date header, so that clock skew
// does no harm. A hint that is malformed, zero or past gives false.
func ParseRetryAfter(h http.Header) (time.Duration, bool) {
	var v Verdict
	v.readHints(h)
	return v.Wait, v.Wait > 0
}

// readHints sets Wait and Quota, and reports whether a Retry-After was stated.
func (v *Verdict) readHints(h http.Header) (stated bool) {
	v.Quota.read(h, true)
	if v.Wait, stated = retryAfter(h); v.Wait <= 0 && v.Quota.spent() {
		v.Wait = v.Quota.Reset
	}
	return stated
}

// retryAfter returns the longest wait in the first header that names one.
// Stated is also true for a well-formed "now".
func retryAfter(h http.Header) (wait time.Duration, stated bool) {
	for _, field := range [...]struct {
		name string
		unit time.Duration
	}{
		{"Retry-After-Ms", time.Millisecond},
		{"X-Ms-Retry-After-Ms", time.Millisecond},
		{"Retry-After", time.Second},
	} {
		for _, text := range headerLines(h, field.name) {
			for _, item := range splitHints(text) {
				if d, ok := parseWait(h, item, field.unit); ok {
					wait, stated = max(wait, d), true
				}
			}
		}
		if wait > 0 {
			break
		}
	}
	return wait, stated
}

// splitHints undoes a proxy's joining of repeated headers. The comma after a
// date's weekday splits too, which is harmless: dates are read without it.
func splitHints(text string) []string {
	if len(text) > maxHeaderBytes {
		if _, ok := parseNumber(text[:maxHeaderBytes]); !ok {
			return nil
		}
		text = text[:maxHeaderBytes] // still a number too large to wait for
	}
	return strings.SplitN(text, ",", 2*maxHeaderLines)
}

// parseWait reads a count of units, a duration such as 6m0s, or a date.
func parseWait(h http.Header, text string, unit time.Duration) (time.Duration, bool) {
	text = trim(text)
	if n, ok := parseNumber(text); ok {
		wait := saturate(n * float64(unit))
		// A few servers put an epoch here. One that near the present is no count.
		if n >= minEpoch {
			if d := untilEpoch(h, n); d.Abs() < 7*24*time.Hour {
				wait = d
			}
		}
		return wait, true
	}
	if d, err := time.ParseDuration(strings.ToLower(text)); err == nil {
		return min(d, longest), d >= 0
	}
	if at, ok := parseDate(text); ok {
		return min(at.Sub(serverTime(h)), longest), true
	}
	return 0, false
}

// parseReset is parseWait for a quota's reset, where any large number is an epoch.
func parseReset(h http.Header, text string) time.Duration {
	if n, ok := parseNumber(trim(text)); ok && n >= minEpoch {
		return max(untilEpoch(h, n), 0)
	}
	d, _ := parseWait(h, text, time.Second)
	return max(d, 0)
}

// minEpoch is three years in seconds: longer than any quota's window.
const minEpoch = 1e8

// untilEpoch takes seconds, milliseconds, microseconds or nanoseconds since 1970.
func untilEpoch(h http.Header, epoch float64) time.Duration {
	for range 3 {
		if epoch >= minEpoch*1000 {
			epoch /= 1000
		}
	}
	now := float64(serverTime(h).UnixMicro()) / 1e6
	return saturate((epoch - now) * float64(time.Second)).Round(time.Millisecond)
}

// parseNumber reads plain decimals only, where ParseFloat would take NaN and hex.
func parseNumber(text string) (float64, bool) {
	digits := false
	for i, c := range []byte(text) {
		if '0' <= c && c <= '9' {
			digits = true
		} else if c != '.' && (c != '+' || i > 0) {
			return 0, false
		}
	}
	if !digits {
		return 0, false
	}
	n, err := strconv.ParseFloat(text, 64)
	return n, err == nil || n > 0 // too large is infinity, which saturates
}

// dateLayouts are HTTP's three and the common slips, in upper case and without
// a weekday before a comma. Zone names other than GMT and UTC are ambiguous.
var dateLayouts = []string{
	"2 Jan 2006 15:04:05 GMT", "2 Jan 2006 15:04:05 -0700",
	"2-Jan-06 15:04:05 GMT", "2-Jan-2006 15:04:05 GMT",
	"Mon Jan 2 15:04:05 2006",
	time.RFC3339, "2006-01-02 15:04:05Z07:00", "2006-01-02T15:04:05Z0700",
}

func parseDate(text string) (time.Time, bool) {
	if _, rest, ok := strings.Cut(text, ","); ok {
		text = rest
	}
	text = strings.Replace(strings.ToUpper(trim(text)), "UTC", "GMT", 1)
	for _, layout := range dateLayouts {
		if at, err := time.Parse(layout, text); err == nil {
			return at, true
		}
	}
	return time.Time{}, false
}

func serverTime(h http.Header) time.Time {
	text := headerValue(h, "Date")
	if text == "" {
		return time.Now()
	}
	if at, err := time.Parse(http.TimeFormat, text); err == nil { // allocates nothing
		return at
	}
	if at, ok := parseDate(text); ok {
		return at
	}
	return time.Now()
}

// headerLines takes a name in canonical form.
func headerLines(h http.Header, name string) []string {
	lines := h[name]
	return lines[:min(len(lines), maxHeaderLines)]
}

// headerValue takes a name in canonical form.
func headerValue(h http.Header, name string) string {
	if lines := h[name]; len(lines) > 0 && len(lines[0]) <= maxHeaderBytes {
		return lines[0]
	}
	return ""
}

func trim(text string) string {
	text = strings.TrimSpace(text)
	if n := len(text); n >= 2 && text[0] == '"' && text[n-1] == '"' {
		return text[1 : n-1]
	}
	return text
}
