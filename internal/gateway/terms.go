package gateway

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/terrace-kv/terrace/internal/cluster/setting"
	"github.com/terrace-kv/terrace/internal/gateway/ratelimit"
)

// This file reads the settings in the key file, which are tenants' weights and rate limits.

// Terms are what a tenant may have of the pool.
type Terms struct {
	// Weight is its share beside other tenants' weights.
	Weight float64
	Limits ratelimit.Limits
}

const (
	weightSetting        = "weight"
	minWeight, maxWeight = 0.001, 1e6
	maxLimit             = 1e12
)

var settingNames = [...]string{weightSetting, ratelimit.RequestsName, ratelimit.TokensName, ratelimit.ConcurrentName}

var (
	// knownSetting also finds a setting that has run into the field before it.
	knownSetting = regexp.MustCompile(`(?i)(` + strings.ReplaceAll(strings.Join(settingNames[:], "|"), "-", "[-_]") + `)[=:]`)
	// anySetting matches a setting whose name may be misspelt.
	anySetting  = regexp.MustCompile(`(?i)^[a-z][a-z_-]*=([0-9][0-9.,_]{0,15}[km]?|unlimited)$`)
	keyPrefix   = regexp.MustCompile(`^sk[-_]`)
	weightValue = regexp.MustCompile(`^[0-9]*\.?[0-9]+$`)
	limitValue  = regexp.MustCompile(`^([0-9][0-9_]*)([km]?)$`)
)

// isSetting tells a setting from a key, which may contain = too. A mistyped setting
// counts as a setting, or it would become a key that anyone could guess.
func isSetting(field string) bool {
	return knownSetting.MatchString(field) || anySetting.MatchString(field) && !keyPrefix.MatchString(field)
}

// tenantSettings is what the key file says of one name.
type tenantSettings struct {
	firstLine int
	// values and lines are in the order of settingNames. A setting's line is zero if the file lacks it.
	values [len(settingNames)]float64
	lines  [len(settingNames)]int
}

// add takes a field of the form name=value.
func (s *tenantSettings) add(line int, field string) error {
	name, text, _ := strings.Cut(strings.ToLower(field), "=")
	i := slices.Index(settingNames[:], strings.ReplaceAll(name, "_", "-"))
	if i < 0 {
		return fmt.Errorf("line %d has an unknown setting; write NAME=VALUE with one of %s, and put a key that looks like a setting in quotes",
			line, strings.Join(settingNames[:], ", "))
	}
	parse := parseLimit
	if settingNames[i] == weightSetting {
		parse = parseWeight
	}
	value, err := parse(setting.Clean(text))
	if err != nil {
		return fmt.Errorf("line %d: %s %w", line, settingNames[i], err)
	}
	if s.lines[i] != 0 && s.values[i] != value {
		return fmt.Errorf("line %d gives its tenant another %s than line %d does", line, settingNames[i], s.lines[i])
	}
	s.values[i] = value
	s.lines[i] = line
	return nil
}

func parseWeight(text string) (float64, error) {
	weight, _ := strconv.ParseFloat(text, 64)
	if !weightValue.MatchString(text) || weight < minWeight || weight > maxWeight {
		return 0, fmt.Errorf("must be a number from %g to %.0f, such as 2 or 0.5", minWeight, maxWeight)
	}
	return weight, nil
}

// parseLimit returns zero for no limit. It refuses 0, which could as well mean that nothing
// is allowed, and 1.000 and 1,000, which are 1 in some countries and 1000 in others.
func parseLimit(text string) (float64, error) {
	if text == "unlimited" {
		return 0, nil
	}
	var limit float64
	if parts := limitValue.FindStringSubmatch(text); parts != nil {
		digits, _ := strconv.ParseFloat(strings.ReplaceAll(parts[1], "_", ""), 64)
		limit = digits * map[string]float64{"": 1, "k": 1e3, "m": 1e6}[parts[2]]
	}
	if limit < 1 || limit > maxLimit {
		return 0, fmt.Errorf("must be unlimited, or a whole number from 1 to %.0f without points or commas, such as 600, 50k or 2M", maxLimit)
	}
	return limit, nil
}

// Terms returns a tenant's own settings, and for those that it lacks the file's defaults.
func (f TenantFile) Terms(tenant string) Terms {
	values := [len(settingNames)]float64{1}
	for _, s := range []*tenantSettings{f.settings[everyTenant], f.settings[cmp.Or(tenant, unnamedTenant)]} {
		for i := range values {
			if s != nil && s.lines[i] != 0 {
				values[i] = s.values[i]
			}
		}
	}
	return Terms{
		Weight: values[0],
		Limits: ratelimit.Limits{Requests: int64(values[1]), Tokens: int64(values[2]), Concurrent: int64(values[3])},
	}
}

// strayLines returns the first line of each tenant that has settings and is not among these.
func (f TenantFile) strayLines(tenants map[string]Terms) (lines []int) {
	for name, s := range f.settings {
		if name == unnamedTenant {
			name = ""
		}
		if _, ok := tenants[name]; !ok && name != everyTenant {
			lines = append(lines, s.firstLine)
		}
	}
	slices.Sort(lines)
	return lines
}
