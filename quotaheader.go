package respite

import (
	"cmp"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/respite/respite/internal/pace"
)

// A Quota is what a response says of the caller's allowance.
type Quota struct {
	Known     bool // false if the response says nothing
	Remaining int
	Limit     int           // 0 if not stated
	Reset     time.Duration // until more is allowed; 0 if not stated
	Name      string        // tells apart the quotas of one account
}

func (q *Quota) spent() bool { return q.Known && q.Remaining <= 0 }

// low reports whether a burst of calls could spend the quota.
func (q *Quota) low() bool { return q.Known && q.Remaining < pace.Plenty }

// quotaDialects are the spellings that use one header for each figure.
var quotaDialects = [...]struct {
	remaining      string
	limits, resets []string
}{
	{"X-Ratelimit-Remaining", []string{"X-Ratelimit-Limit"}, []string{"X-Ratelimit-Reset-After", "X-Ratelimit-Reset", "Ratelimit-Reset"}},
	{"X-Rate-Limit-Remaining", []string{"X-Rate-Limit-Limit", "X-Rate-Limit"}, []string{"X-Rate-Limit-Reset", "Ratelimit-Reset"}},
	{"Ratelimit-Remaining", []string{"Ratelimit-Limit"}, []string{"Ratelimit-Reset"}},
	{"X-Ratelimit-Remaining-Requests", []string{"X-Ratelimit-Limit-Requests"}, []string{"X-Ratelimit-Reset-Requests"}},
}

// read fills in a zero q. It runs on every success, so unless told to read it
// all, it stops at a count that is not low.
func (q *Quota) read(h http.Header, all bool) {
	for i := range quotaDialects {
		dialect := &quotaDialects[i]
		text := headerValue(h, dialect.remaining)
		if text == "" {
			continue
		}
		if q.Remaining, q.Known = parseCount(text); !q.Known {
			continue
		}
		if all || q.low() {
			q.Limit, _ = parseCount(firstValue(h, dialect.limits))
			q.Name = cmp.Or(headerValue(h, "X-Ratelimit-Resource"), headerValue(h, "X-Ratelimit-Bucket"))
			if reset := firstValue(h, dialect.resets); reset != "" {
				q.Reset = parseReset(h, reset)
			}
		}
		return
	}
	if len(h["Ratelimit"]) > 0 {
		*q = readQuotaField(h)
	}
}

// readQuotaField reads the IETF RateLimit field, as a dictionary (draft 07) or
// a list of policies (later drafts), and returns the tightest. A structured
// field library would allocate on every success, and reject stray spaces.
func readQuotaField(h http.Header) (tightest Quota) {
	var q Quota
	flush := func() {
		tighter := q.Remaining < tightest.Remaining || q.Remaining == tightest.Remaining && q.Reset > tightest.Reset
		if q.Known && (!tightest.Known || tighter) {
			tightest = q
		}
		q = Quota{}
	}
	for _, rest := range headerLines(h, "Ratelimit") {
		if len(rest) > maxHeaderBytes {
			continue
		}
		for rest != "" {
			var part string
			part, rest = cutPart(rest)
			name, value, paired := strings.Cut(part, "=")
			switch name = strings.TrimSpace(name); {
			case !paired || strings.HasPrefix(name, `"`):
				flush()
				q.Name = trim(part)
			case strings.EqualFold(name, "r"), strings.EqualFold(name, "remaining"):
				q.Remaining, q.Known = parseCount(value)
			case strings.EqualFold(name, "t"), strings.EqualFold(name, "reset"):
				q.Reset = parseReset(h, value)
			case strings.EqualFold(name, "limit"):
				q.Limit, _ = parseCount(value)
			}
		}
		flush()
	}
	return tightest
}

// cutPart cuts at the first comma or semicolon outside quotes.
func cutPart(text string) (part, rest string) {
	quoted := false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\' && quoted:
			i++
		case c == '"':
			quoted = !quoted
		case (c == ',' || c == ';') && !quoted:
			return text[:i], text[i+1:]
		}
	}
	return text, ""
}

// parseCount reads the first number of a list, rounded down. A negative one is
// no count: servers use -1 for "unlimited".
func parseCount(text string) (int, bool) {
	if n, err := strconv.Atoi(cmp.Or(text, "-1")); err == nil { // the usual form, quickly
		return max(n, 0), n >= 0
	}
	text, _ = cutPart(text)
	n, ok := parseNumber(trim(text))
	return int(min(n, math.MaxInt32)), ok
}

func firstValue(h http.Header, names []string) string {
	for _, name := range names {
		if text := headerValue(h, name); text != "" {
			return text
		}
	}
	return ""
}
