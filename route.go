package respite

import (
	"slices"
	"strings"
	"time"
)

const (
	maxSegments = 12 // of a path; the rest does not tell routes apart
	// maxNames is how many different words are taken at face value at one place
	// in a path. With more, the place must hold slugs, and new words count as IDs.
	maxNames = 12
	// slugBurst is the time within which so many words show that they were all slugs.
	slugBurst = time.Second
)

// A fork is the words seen after one path prefix, among throttled requests.
type fork struct {
	names       []uint64
	full        bool
	born, until time.Time
}

func (f *fork) Until() time.Time { return f.until }

// routeOf hashes t's account, method and path, with the IDs collapsed.
// It requires that mu is held. Unless learnAt is zero, it remembers the words.
func (s *shared) routeOf(t *target, learnAt time.Time) uint64 {
	route, depth := mix(t.account, t.verb), 0
	for segment := range strings.SplitSeq(t.path, "/") {
		if segment == "" {
			continue
		}
		if depth++; depth > maxSegments {
			break
		}
		word, _, _ := strings.Cut(segment, "(") // OData puts the ID in brackets
		if isID(word) || s.isSlug(key{t.originHash, route, kindFork}, mix(0, word), learnAt) {
			word = "*"
		}
		route = mix(route, word)
	}
	return route
}

// isID takes any word with a digit or an @ for an ID, bar a version such as v2.
func isID(word string) bool {
	isVersion := len(word) <= 8 && len(word) >= 2 && word[0] == 'v' && '0' <= word[1] && word[1] <= '9' &&
		strings.Trim(word[1:], "0123456789.") == ""
	return !isVersion && strings.ContainsFunc(word, func(c rune) bool { return '0' <= c && c <= '9' || c == '@' })
}

func (s *shared) isSlug(k key, name uint64, learnAt time.Time) bool {
	f := find[*fork](s, k)
	learn := !learnAt.IsZero()
	if f == nil {
		if learn {
			s.add(k, &fork{names: []uint64{name}, born: learnAt, until: learnAt})
		}
		return false
	}
	if learn {
		f.until = learnAt
	}
	if slices.Contains(f.names, name) {
		return false
	}
	if f.full || !learn {
		return f.full
	}
	f.names = append(f.names, name)
	if f.full = len(f.names) >= maxNames; f.full && learnAt.Sub(f.born) < slugBurst {
		f.names = nil
	}
	return f.names == nil
}
