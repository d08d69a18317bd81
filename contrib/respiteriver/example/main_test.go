package main

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestEveryValidContactIsStoredOnce(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	var out strings.Builder
	require.NoError(t, run(ctx, &out))
	assert.Contains(t, out.String(), "29 synced, 1 cancelled; the CRM stored 29,")
	assert.Contains(t, out.String(), "snoozed for")
	assert.Contains(t, out.String(), "contact 13: 422")
}
