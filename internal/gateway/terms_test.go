package gateway_test

import (
	"maps"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/gateway"
	"github.com/terrace-kv/terrace/internal/gateway/ratelimit"
)

func TestSettingsInTheKeyFile(t *testing.T) {
	want := map[string]gateway.Terms{
		"alice": {Weight: 2.5, Limits: ratelimit.Limits{Requests: 600, Tokens: 2_000_000}},
		"bob":   {Weight: 1, Limits: ratelimit.Limits{Tokens: 50_000, Concurrent: 4}},
		"":      {Weight: 0.5, Limits: ratelimit.Limits{Requests: 600, Tokens: 50_000}},
	}
	for _, text := range []string{
		"* requests-per-minute=600 tokens-per-minute=50000\n- weight=0.5\nalice key-a weight=2.5 tokens-per-minute=2000000\n" +
			"bob key-b\nbob requests-per-minute=unlimited concurrent-requests=4",
		"\ufeffTenant Key\r\nbob\tRequests_Per_Minute=Unlimited  # a batch\ralice weight=2.50\r\nalice 'key-a' weight=2.5 tokens-per-minute=2M\r\n" +
			"bob key-b concurrent-requests=\"4\"\r\n* tokens-per-minute=50k\r\n* tokens-per-minute=50_000 requests-per-minute=600\r\n- weight=.5\r\ngone weight=9\r\n",
	} {
		file, err := gateway.ParseTenants([]byte(text))
		if err != nil || !maps.Equal(file.Keys, twoTenants) {
			t.Fatalf("%q gave %v, %v", text, file.Keys, err)
		}
		for tenant, terms := range want {
			if got := file.Terms(tenant); got != terms {
				t.Errorf("%q gave %q %+v", text, tenant, got)
			}
		}
	}
}

func TestAKeyMayHaveAnEqualsSign(t *testing.T) {
	for _, key := range []string{"c2VjcmV0==", "c2VjcmV0cw=", "sk-a=1", "a=b", "k1=2", "user:1234", "ab#c", `"pin=1234"`} {
		file, err := gateway.ParseTenants([]byte("alice " + key))
		if err != nil || file.Keys[strings.Trim(key, `"`)] != "alice" {
			t.Errorf("%s gave %v, %v", key, file.Keys, err)
		}
	}
}

func TestBadSettingsAreRefusedWithoutBeingQuoted(t *testing.T) {
	for line, refusal := range map[string]string{
		"alice wieght=2":                    "line 2 has an unknown setting",
		"alice rpm=600 weight=2":            "line 2 has an unknown setting",
		"alice weight:2":                    "line 2 must be",
		"alice hush,weight=2":               "line 2 has an unknown setting",
		"alice hush hush==":                 "line 2 has an unknown setting",
		"alice weight = 2":                  "line 2 must be",
		"alice weight=2 hush":               "line 2 must be",
		"alice weight=hush":                 "line 2: weight must be a number",
		"alice weight=":                     "line 2: weight must be a number",
		"alice weight=0":                    "line 2: weight must be a number",
		"alice weight=NaN":                  "line 2: weight must be a number",
		"alice weight=1,5":                  "line 2: weight must be a number",
		"alice tokens-per-minute=1.000":     "line 2: tokens-per-minute must be",
		"alice tokens-per-minute=1,000":     "line 2: tokens-per-minute must be",
		"alice tokens-per-minute=9999999M":  "line 2: tokens-per-minute must be",
		"alice requests-per-minute=0":       "line 2: requests-per-minute must be",
		"alice concurrent-requests=-1":      "line 2: concurrent-requests must be",
		"alice hush weight=3":               "line 2 gives its tenant another weight than line 1",
		"* hush":                            "line 2: a tenant's name",
		"- hush weight=1":                   "line 2: a tenant's name",
		"weight=2 requests-per-minute=1000": "line 2: a tenant's name",
	} {
		_, err := gateway.ParseTenants([]byte("alice key-a weight=2\n" + line))
		if err == nil || !strings.Contains(err.Error(), refusal) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%q gave %v", line, err)
		}
	}
}
