package provider

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"encoding/json"
	"io"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func compress[W io.WriteCloser](newWriter func(io.Writer) W, text string) string {
	var packed bytes.Buffer
	w := newWriter(&packed)
	_, _ = io.WriteString(w, text) // a Buffer cannot fail
	_ = w.Close()
	return packed.String()
}

func TestErrorSpellings(t *testing.T) {
	const plain = `{"policyName":"DAILY","requestId":"3d3e35b7-0dae-4b9f-a6e3-9c230cbcf8dd"}`
	zipped := compress(gzip.NewWriter, plain)
	for name, tt := range map[string]struct {
		body, encoding string
		want           bool
	}{
		"plain":              {plain, "", true},
		"other case":         {`{"POLICYNAME":"Daily"}`, "", true},
		"spaced":             {"\uFEFF [\r\n\t{ \"policyName\" :\n \"DAILY\" } ]", "", true},
		"escaped":            {`{"policy\u004eame":"\u0044AILY"}`, "", true},
		"after other values": {`{"a":{"b":[1,{}]},"c":null,"d":1e999,"policyName":"DAILY"}`, "", true},
		"cut short":          {plain[:30], "", true},
		"cut at its end":     {`{"policyName":"DAILY"`, "", true},
		"gzip":               {zipped, "GZIP", true},
		"gzip cut short":     {zipped[:len(zipped)-15], "gzip", true},
		"deflate":            {compress(zlib.NewWriter, plain), "deflate", true},
		"already inflated":   {plain, "gzip", true},
		"nested":             {`{"results":[` + plain + `]}`, "", false},
		"quoted":             {`{"message":"\"policyName\":\"DAILY\""}`, "", false},
		"a value":            {`{"a":"policyName","DAILY":1}`, "", false},
		"not JSON":           {`<html>policyName: DAILY`, "", false},
		"empty":              {"", "gzip", false},
	} {
		assert.Equal(t, tt.want, parseError([]byte(tt.body), tt.encoding).says("policyName", "DAILY"), name)
	}
}

func TestHugeErrorsCostLittle(t *testing.T) {
	for name, rest := range map[string]string{
		"long":   `"` + strings.Repeat("x", 8<<20),
		"deep":   strings.Repeat(`[{"a":`, 1<<20),
		"fields": strings.Repeat(`"","a":`, 1<<20),
	} {
		head := []byte(compress(gzip.NewWriter, `{"code":"first","a":`+rest))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		body := parseError(head, "gzip")
		runtime.ReadMemStats(&after)
		assert.True(t, body.says("code", "first"), name)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(6<<20), name)
	}
}

// What is read of a body that is cut short or compressed agrees with encoding/json.
func FuzzParseError(f *testing.F) {
	f.Add([]byte(`[{"message":"TotalRequests Limit exceeded.","errorCode":"REQUEST_LIMIT_EXCEEDED"}]`), uint(50))
	f.Add([]byte(`{"a":{"b":[]},"policyName":"DAILY"}`), uint(7))
	f.Add([]byte(compress(gzip.NewWriter, `{"a":"b"}`)), uint(20))
	f.Add([]byte(compress(zlib.NewWriter, `{"a":"b"}`)), uint(20))
	f.Fuzz(func(t *testing.T, data []byte, cut uint) {
		for _, encoding := range []string{"gzip", "deflate"} {
			require.LessOrEqual(t, len(inflate(data, encoding)), max(len(data), maxErrorBody))
		}
		whole := parseError(data, "")
		for name := range parseError(data[:cut%uint(len(data)+1)], "") {
			require.Contains(t, whole, name)
		}
		var fields map[string]any
		if json.Unmarshal(data, &fields) == nil {
			for name, value := range fields {
				if _, isText := value.(string); isText {
					require.Contains(t, whole, strings.ToLower(name))
				}
			}
		}
	})
}
