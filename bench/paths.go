package bench

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
)

// A shape is the way in which an API names its records.
type shape string

const (
	numeric shape = "numeric" // /v1/contacts/1017
	uuid    shape = "uuid"    // /api/contacts/9e3779b9-7f4a-4c15-8bf5-8476d1ce4e5b
	slug    shape = "slug"    // /contacts/dafe-babo
	nested  shape = "nested"  // /v2/projects/103/contacts/1017/details
)

// The routes that most families use. Each is a collection of records.
const (
	contacts = "contacts"
	reports  = "reports"
)

var routes = []string{contacts, reports, "deals", "notes", "tasks", "tickets", "invoices", "orders", "products", "files"}

// path returns the path of a route's nth record.
func (s shape) path(route string, n int) string {
	switch s {
	case uuid:
		a, b := scramble(n), scramble(^n)
		return fmt.Sprintf("/api/%s/%08x-%04x-4%03x-8%03x-%012x", route, a>>32, a>>16&0xffff, a&0xfff, b>>52, b&(1<<48-1))
	case slug:
		return "/" + route + "/" + spell(n)
	case nested:
		const projects = 5
		return fmt.Sprintf("/v2/projects/%d/%s/%d/details", 101+scramble(n)%projects, route, 1000+n)
	default:
		return "/v1/" + route + "/" + strconv.Itoa(1000+n)
	}
}

// searchPath returns the one path that all of an API's searches share.
func (s shape) searchPath() string {
	switch s {
	case uuid:
		return "/api/search"
	case slug:
		return "/search/contacts"
	case nested:
		return "/v2/projects/101/search"
	default:
		return "/v1/contacts/search"
	}
}

func onRoute(req *http.Request, route string) bool {
	return strings.Contains(req.URL.Path, "/"+route+"/")
}

// spell writes n as two words with no digit.
func spell(n int) string {
	const consonants, vowels, firstWord = "bdfghklmnprstvwz", "aeio", 2
	var word []byte
	for syllable := 0; n > 0 || syllable < 2*firstWord; syllable++ {
		if syllable == firstWord {
			word = append(word, '-')
		}
		word = append(word, consonants[n%len(consonants)], vowels[n/len(consonants)%len(vowels)])
		n /= len(consonants) * len(vowels)
	}
	return string(word)
}

// scramble is SplitMix64: it gives each n a number that looks random.
func scramble(n int) uint64 {
	x := uint64(n+1) * 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
