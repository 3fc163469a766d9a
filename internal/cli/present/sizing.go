package present

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/terrace-kv/terrace/internal/gateway/admin/sizing"
)

// The words for sizing.Factors and sizing.Tiers.
var (
	factorWords = map[float64]string{0.5: "Half", 2: "Twice", 4: "Four times"}
	tierWords   = map[string]string{"device": "the device tier", "ram": "the RAM", "disk": "the disk"}
)

func byteSize(v float64) string { return humanize.IBytes(uint64(v)) }

// sizingRows returns the rows of s, which may be nil. Every sizing in beside gets the same labels.
func sizingRows(s *sizing.Sizing, beside []*sizing.Sizing) []row {
	if !slices.ContainsFunc(beside, func(other *sizing.Sizing) bool { return other != nil }) {
		return nil
	}
	if s == nil {
		s = new(sizing.Sizing)
	}
	const tiers = "device / ram / disk"
	rates := figures("Whole-page hit rate", "whole_page_hit_rate", "actual / modelled", percent, s.ActualHitRate, nil)
	sources := figures("Modelled hits", "modelled_hits", tiers, percent, nil, nil, nil)
	if c := s.Current; c != nil {
		rates.figures[1] = &c.HitRate
		sources.figures = []*float64{&c.DeviceHitRate, &c.RAMHitRate, &c.DiskHitRate}
	}
	infinite := figures("An infinite cache", "infinite_cache", "hit rate / prefill saved", percent, nil, nil)
	infinite.formats = append(infinite.formats, duration)
	if s.Infinite != nil {
		infinite.figures = []*float64{&s.Infinite.HitRate, &s.Infinite.PrefillSecondsSaved}
	}
	rows := []row{rates, sources, infinite}

	for _, tier := range sizing.Tiers {
		for _, factor := range sizing.Factors {
			has := func(other *sizing.Sizing) bool { return findChange(other, tier.String(), factor) != nil }
			if !slices.ContainsFunc(beside, has) {
				continue
			}
			label := factorWords[factor] + " " + tierWords[tier.String()]
			name := fmt.Sprintf("%s_%s", tier, strings.ReplaceAll(strings.ToLower(factorWords[factor]), " ", "_"))
			r := figures(label, name, "size / hit rate / prefill saved / "+tiers, byteSize, make([]*float64, 6)...)
			r.formats = append(r.formats, percent, duration, percent)
			if c := findChange(s, tier.String(), factor); c != nil {
				r.figures = []*float64{new(float64(c.Bytes)), &c.HitRate, &c.PrefillSecondsSaved, &c.DeviceHitRate, &c.RAMHitRate, &c.DiskHitRate}
			}
			rows = append(rows, r)
		}
	}
	if slices.ContainsFunc(beside, func(other *sizing.Sizing) bool { return other != nil && len(other.Notes) > 0 }) {
		rows = append(rows, row{label: "Sizing notes", name: "sizing_notes", words: strings.Join(s.Notes, " "), sentences: true})
	}
	return rows
}

func findChange(s *sizing.Sizing, tier string, factor float64) *sizing.Change {
	if s == nil {
		return nil
	}
	for i, c := range s.Changes {
		if c.Tier == tier && c.Factor == factor {
			return &s.Changes[i]
		}
	}
	return nil
}
