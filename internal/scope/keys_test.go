package scope_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/respite/respite/internal/scope"
)

func keys(t scope.Target) *scope.Keys {
	k := new(scope.Words).Keys(&t, true)
	return &k
}

func at(k *scope.Keys, l scope.Level) uint64 {
	key, _ := k.At(l)
	return key
}

func get(path string) scope.Target { return scope.Target{Account: 7, Method: "GET", Path: path} }

func TestWhichScopesTwoRequestsShare(t *testing.T) {
	type levels = []scope.Level
	base := get("/shops/1/orders/2")
	for name, c := range map[string]struct {
		change func(*scope.Target)
		shared levels
	}{
		"query": {
			func(t *scope.Target) { t.Query = "page=2" },
			levels{scope.HeldCollection, scope.HeldRoute, scope.Collection, scope.Route, scope.SharedRoute, scope.Origin},
		},
		"last ID": {
			func(t *scope.Target) { t.Path = "/shops/1/orders/3" },
			levels{scope.HeldCollection, scope.HeldRoute, scope.Collection, scope.Route, scope.SharedRoute, scope.Origin},
		},
		"first ID": {
			func(t *scope.Target) { t.Path = "/shops/3/orders/2" },
			levels{scope.HeldRoute, scope.Route, scope.SharedRoute, scope.Origin},
		},
		"name": {
			func(t *scope.Target) { t.Name = "orders" },
			levels{scope.HeldResource, scope.HeldCollection, scope.Resource, scope.Collection, scope.Route, scope.SharedRoute, scope.Origin},
		},
		"account": {func(t *scope.Target) { t.Account++ }, levels{scope.SharedRoute, scope.Origin}},
		"word":    {func(t *scope.Target) { t.Path = "/shops/1/users/2" }, levels{scope.Origin}},
		"method":  {func(t *scope.Target) { t.Method = "PUT" }, levels{scope.Origin}},
		"host":    {func(t *scope.Target) { t.Host = "other" }, nil},
	} {
		other := base
		c.change(&other)
		var shared levels
		for l := range scope.Connection {
			if at(keys(base), l) == at(keys(other), l) {
				shared = append(shared, l)
			}
		}
		assert.Equal(t, c.shared, shared, name)
	}
}

func TestEachScopeHasItsOwnKey(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		segments := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "1", "2"}), 0, 8).Draw(t, "path")
		target := get("/" + strings.Join(segments, "/"))
		target.Account = rapid.Uint64Range(1<<20, 1<<62).Draw(t, "account")
		target.Name = rapid.SampledFrom([]string{"", "search"}).Draw(t, "name")
		ids := strings.Count(target.Path, "1") + strings.Count(target.Path, "2")

		k := keys(target)
		seen := []uint64{k.Account(), k.Quota("a", 10), k.Quota("a", 20), k.Quota("b", 10)}
		for i := range seen {
			require.NotContains(t, seen[:i], seen[i])
		}
		for l := range scope.Levels {
			key, exists := k.At(l)
			require.Equal(t, ids > 1 || l != scope.Collection && l != scope.HeldCollection, exists, l)
			if exists {
				require.NotContains(t, seen, key, l)
				seen = append(seen, key)
			}
		}
	})
}

func TestANameJoinsOneAccountsRoutesForHolds(t *testing.T) {
	a, b := get("/search/code"), get("/find/1")
	a.Name, b.Name = "search", "search"
	assert.Equal(t, at(keys(a), scope.HeldRoute), at(keys(b), scope.HeldRoute))
	b.Account++
	assert.NotEqual(t, at(keys(a), scope.HeldRoute), at(keys(b), scope.HeldRoute))
}

func TestWhatIsAnID(t *testing.T) {
	deep := strings.Repeat("/a", 50)
	for _, c := range []struct {
		a, b      string
		sameRoute bool
	}{
		{"/users/1", "/users/cus_9x", true},
		{"/users/a@b", "/users/c@d", true},
		{"/users/v12345678901", "/users/7", true},
		{"/Users('ann')", "/Users('bob')", true},
		{"/users//1/", "/users/2", true},
		{deep + "/x", deep + "/y", true},
		{"/v1/users", "/v2/users", false},
		{"/v1.1/users", "/v1.2/users", false},
		{"/ab/c", "/a/bc", false},
	} {
		a, b := keys(get(c.a)), keys(get(c.b))
		assert.Equal(t, c.sameRoute, at(a, scope.Route) == at(b, scope.Route), c.a)
		assert.NotEqual(t, at(a, scope.Resource), at(b, scope.Resource), c.a)
	}
}

func TestChildren(t *testing.T) {
	same := func(l scope.Level, a, b scope.Target) bool { return keys(a).Child(l) == keys(b).Child(l) }
	order, tenant := get("/shops/1/orders/1"), get("/shops/1/orders/1")
	tenant.Account++
	page := get("/orders")
	page.Query = "page=2"

	assert.False(t, same(scope.Collection, order, get("/shops/1/orders/2")))
	for _, l := range []scope.Level{scope.Route, scope.HeldRoute} {
		assert.True(t, same(l, order, get("/shops/1/orders/2")))
		assert.False(t, same(l, order, get("/shops/2/orders/1")))
		assert.False(t, same(l, page, get("/orders")))
	}
	assert.True(t, same(scope.SharedRoute, order, get("/shops/2/orders/2")))
	assert.False(t, same(scope.SharedRoute, order, tenant))
	assert.True(t, same(scope.Origin, order, get("/shops/2/orders/2")))
	assert.False(t, same(scope.Origin, order, page))
}

// slug spells n in letters.
func slug(n int) string {
	return string([]byte{'a' + byte(n%26), 'a' + byte(n/26%26), 'a' + byte(n/26/26%26)})
}

func route(w *scope.Words, path string, first bool) uint64 {
	target := get(path)
	k := w.Keys(&target, first)
	return at(&k, scope.Route)
}

func TestWordsThatNeverRecurAreIDs(t *testing.T) {
	var w scope.Words
	search := route(&w, "/repos/search", true)
	route(&w, "/repos/search", true)
	assert.NotEqual(t, route(&w, "/repos/one", true), route(&w, "/repos/two", true), "too few to tell")
	for i := range 50 {
		route(&w, "/repos/"+slug(i), true)
	}
	byID := route(&w, "/repos/1", true)
	assert.Equal(t, byID, route(&w, "/repos/fresh", true))
	assert.Equal(t, byID, route(&w, "/repos/fresh", false), "a retry is no recurrence")
	assert.NotEqual(t, byID, route(&w, "/repos/fresh", true), "a second call is")
	assert.Equal(t, search, route(&w, "/repos/search", true))
	assert.NotEqual(t, route(&w, "/users/one", true), route(&w, "/users/two", true), "another place")
}

func TestSlugsThatAllRecurAreIDsInTheEnd(t *testing.T) {
	var w scope.Words
	routes := map[uint64]bool{}
	for i := range 1000 {
		routes[route(&w, "/repos/"+slug(i/2), true)] = true
	}
	assert.Less(t, len(routes), 100)
}

func TestWordsAreBounded(t *testing.T) {
	var w scope.Words
	for i := range 5000 {
		w.Keys(&scope.Target{Method: slug(i), Path: "/a"}, true)
	}
	assert.Less(t, w.Len(), 2500)
}
