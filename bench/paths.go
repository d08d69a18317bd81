package bench

import (
	"crypto/sha256"
	"fmt"
	"strconv"
)

// A shape names the path of the nth call.
type shape struct {
	name string
	path func(n int) string
}

var (
	onePath = shape{"one_path", func(int) string { return "/contacts/17" }}
	numeric = shape{"numeric_ids", func(n int) string { return "/contacts/" + strconv.Itoa(n+1) }}

	shapes = []shape{
		numeric,
		{"uuids", func(n int) string {
			b := sha256.Sum256([]byte(strconv.Itoa(n)))
			return fmt.Sprintf("/contacts/%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:16])
		}},
		{"slugs_with_digits", func(n int) string { return fmt.Sprintf("/contacts/%s-corp-%d", word(n%50), n) }},
		{"slugs", func(n int) string { return "/contacts/" + word(n) + "-corp" }},
		{"several_routes", func(n int) string { return fmt.Sprintf(routes[n%len(routes)], n+1) }},
	}

	routes = []string{"/contacts/%d", "/companies/%d", "/deals/%d", "/tickets/%d", "/contacts/%d/notes"}
)

// word spells n in letters, so that nothing marks it as an ID.
func word(n int) string {
	syllables := [...]string{"ac", "me", "lo", "ri", "tan", "vu", "ko", "sel", "ny", "dor"}
	w := syllables[n%10]
	for n = n/10 + 10; n > 0; n /= 10 {
		w += syllables[n%10]
	}
	return w
}
