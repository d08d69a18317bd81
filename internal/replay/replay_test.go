package replay_test

import (
	"bytes"
	"io"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/respite/respite/internal/replay"
)

type source struct {
	io.Reader
	closed int
}

func (s *source) Close() error {
	s.closed++
	return nil
}

// FuzzRecorder cuts a first reader off anywhere. A second then sees every byte,
// or is refused.
func FuzzRecorder(f *testing.F) {
	for _, sized := range []bool{false, true} {
		for _, limit := range []uint16{0, 4, 11, 100} {
			f.Add([]byte("hello world"), limit, uint16(7), sized)
		}
	}
	f.Fuzz(func(t *testing.T, data []byte, limit, cut uint16, sized bool) {
		src := &source{Reader: iotest.HalfReader(iotest.DataErrReader(bytes.NewReader(data)))}
		var size int64
		if sized {
			size = int64(len(data))
		}
		r := replay.New(src, size, int(limit))
		first, err := r.Open()
		require.NoError(t, err)
		head, err := io.ReadAll(io.LimitReader(first, int64(cut)))
		require.NoError(t, err)
		assert.Equal(t, string(data[:min(len(data), int(cut))]), string(head))

		r.CloseReaders()
		_, err = first.Read(make([]byte, 1))
		assert.Error(t, err)
		if !r.Whole() {
			assert.Greater(t, len(data), int(limit))
			return
		}
		second, err := r.Open()
		require.NoError(t, err)
		r.Release()
		all, err := io.ReadAll(second)
		require.NoError(t, err)
		assert.Equal(t, string(data), string(all))
		assert.NoError(t, second.Close())
		assert.Equal(t, 1, src.closed)
	})
}
