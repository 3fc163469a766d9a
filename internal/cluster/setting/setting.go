// Package setting reads values as containers, orchestrators and editors really supply them.
package setting

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
)

// EnvPrefix and an underscore start the name of each flag's variable.
const EnvPrefix = "TERRACE"

// Variable returns the name of a flag's variable.
func Variable(flag string) string {
	return EnvPrefix + "_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// Clean drops what a secret's file or an env file leaves round a value: white space,
// a byte order mark, and one pair of quotes.
func Clean(value string) string {
	value = trim(value)
	for _, quote := range []string{`"`, `'`} {
		if strings.HasPrefix(value, quote) && strings.HasSuffix(value, quote) && strings.Count(value, quote) == 2 {
			return trim(value[1 : len(value)-1])
		}
	}
	return value
}

func trim(value string) string {
	return strings.TrimFunc(value, func(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' })
}

var (
	linkAddress = regexp.MustCompile(`^(tcp|udp|sctp)://`)
	linkName    = regexp.MustCompile(`^/[^/]+/([^/]+)$`)
)

// IsLink reports whether Kubernetes or Docker set a variable to describe a neighbour.
// One named terrace gives TERRACE_PORT=tcp://10.0.0.1:8000, and TERRACE_NAME=/web/terrace.
func IsLink(name, value string) bool {
	if alias := linkName.FindStringSubmatch(value); alias != nil {
		return name == strings.ToUpper(strings.ReplaceAll(alias[1], "-", "_"))+"_NAME"
	}
	return strings.HasSuffix(name, "_PORT") && linkAddress.MatchString(value)
}

// Within returns an error that names the flag, unless its value is from least to most.
func Within(flag string, value, least, most int) error {
	if value < least || value > most {
		return fmt.Errorf("--%s must be from %d to %d, not %d", flag, least, most, value)
	}
	return nil
}
