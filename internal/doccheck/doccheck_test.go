// Package doccheck keeps the Markdown pages true to the code.
package doccheck

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	repo    = os.DirFS("../..")
	goBlock = regexp.MustCompile("(?s)```go\n(.*?)```")
	link    = regexp.MustCompile(`\]\(([^):#]+)(#[^)]*)?\)`)
)

func files(t *testing.T, ext string) map[string]string {
	texts := map[string]string{}
	require.NoError(t, fs.WalkDir(repo, ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || path.Ext(name) != ext {
			return err
		}
		text, err := fs.ReadFile(repo, name)
		texts[name] = strings.ReplaceAll(string(text), "\r", "")
		return err
	}))
	require.NotEmpty(t, texts)
	return texts
}

// lines drops indentation and blank lines.
func lines(text string) string {
	kept := []string{""}
	for line := range strings.Lines(text) {
		if words := strings.Fields(line); len(words) > 0 {
			kept = append(kept, strings.Join(words, " "))
		}
	}
	return strings.Join(kept, "\n") + "\n"
}

// Every Go file compiles in CI, so a block that is part of one does too.
func TestGoBlocksComeFromCompiledCode(t *testing.T) {
	var sources []string
	for _, source := range files(t, ".go") {
		sources = append(sources, lines(source))
	}
	for page, text := range files(t, ".md") {
		for _, block := range goBlock.FindAllStringSubmatch(text, -1) {
			found := slices.ContainsFunc(sources, func(source string) bool { return strings.Contains(source, lines(block[1])) })
			assert.True(t, found, "%s has a block that is in no Go file:\n%s", page, block[1])
		}
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	for page, text := range files(t, ".md") {
		for _, target := range link.FindAllStringSubmatch(goBlock.ReplaceAllString(text, ""), -1) {
			_, err := fs.Stat(repo, path.Join(path.Dir(page), target[1]))
			assert.NoError(t, err, page)
		}
	}
}
