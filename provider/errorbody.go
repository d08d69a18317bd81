package provider

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"encoding/json"
	"io"
	"strings"

	"github.com/respite/respite"
)

// maxErrorBody bounds what a compressed body may grow to.
const maxErrorBody = 64 << 10

// An errorBody is the text fields of a JSON error, in lower case.
type errorBody map[string]string

// says reports whether a field holds a phrase, in any letter case.
func (b errorBody) says(field, phrase string) bool {
	return strings.Contains(b[strings.ToLower(field)], strings.ToLower(phrase))
}

func readError(o respite.Outcome) errorBody {
	return parseError(o.Peek(), o.Response.Header.Get("Content-Encoding"))
}

// parseError reads the outermost object, or the first in a list, as far as it
// is well formed: Unmarshal would give nothing for a body that is cut short.
// Nested values are passed over, because an error inside one is about a part of
// the request, and the rest may have been carried out.
func parseError(head []byte, encoding string) errorBody {
	dec := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(inflate(head, encoding), []byte("\uFEFF"))))
	token, _ := dec.Token()
	if token == json.Delim('[') {
		token, _ = dec.Token()
	}
	if token != json.Delim('{') {
		return nil
	}
	body := errorBody{}
	for dec.More() {
		token, _ = dec.Token()
		name, ok := token.(string)
		var value json.RawMessage
		if !ok || dec.Decode(&value) != nil {
			break
		}
		var text string
		if json.Unmarshal(value, &text) == nil {
			body[strings.ToLower(name)] = strings.ToLower(text)
		}
	}
	return body
}

// inflate undoes the compression that net/http leaves to an SDK that asked for it.
func inflate(head []byte, encoding string) []byte {
	var r io.Reader
	var err error
	switch strings.ToLower(strings.TrimSpace(encoding)) {
	case "gzip", "x-gzip":
		r, err = gzip.NewReader(bytes.NewReader(head))
	case "deflate":
		r, err = zlib.NewReader(bytes.NewReader(head))
	default:
		return head
	}
	if err != nil {
		return head
	}
	text, _ := io.ReadAll(io.LimitReader(r, maxErrorBody)) // the part before a fault will do
	return text
}
