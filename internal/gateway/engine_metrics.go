package gateway

import (
	"bytes"
	"context"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/gateway/nodepool"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// engineScrapeTimeout is below Prometheus's default, so that one frozen engine does not lose the others' metrics.
const engineScrapeTimeout = 5 * time.Second

type metricFamilies = map[string]*dto.MetricFamily

// engineMetrics serves the metrics of every node's SGLang or vLLM, whose own port changes at each start.
func (s *server) engineMetrics(x *exchange) error {
	if !slices.ContainsFunc(s.models.all, func(m *servedModel) bool { return m.model.External }) {
		return &infer.Error{Status: http.StatusNotFound, Message: "/metrics/engines needs --engine sglang or vllm"}
	}
	ctx, cancel := context.WithTimeout(x.req.Context(), engineScrapeTimeout)
	defer cancel()
	nodes := slices.DeleteFunc(s.Pool.Statuses(), func(m nodepool.Status) bool {
		builtin := m.Pool() != nil && m.Pool().Engine() == ""
		return m.Role == nodepool.Store || builtin
	})
	scraped := make([]metricFamilies, len(nodes))
	var scrapes sync.WaitGroup
	for i, node := range nodes {
		scrapes.Go(func() { scraped[i] = scrapeEngine(ctx, node) })
	}
	scrapes.Wait()

	merged := metricFamilies{}
	for i, families := range scraped {
		mergeFamilies(merged, families, nodes[i].Name)
	}
	var text bytes.Buffer
	for _, name := range slices.Sorted(maps.Keys(merged)) {
		if _, err := expfmt.MetricFamilyToText(&text, merged[name]); err != nil {
			return err
		}
	}
	x.begin(http.StatusOK, string(expfmt.NewFormat(expfmt.TypeTextPlain)))
	x.write(text.Bytes())
	return nil
}

// scrapeEngine returns an engine's metrics, and one that says whether it gave any.
func scrapeEngine(ctx context.Context, node nodepool.Status) metricFamilies {
	var families metricFamilies
	answer, err := pb.NewNodeServiceClient(node.Conn()).EngineMetrics(ctx, &pb.EngineMetricsRequest{})
	if err == nil {
		parser := expfmt.NewTextParser(model.UTF8Validation)
		families, err = parser.TextToMetricFamilies(bytes.NewReader(answer.GetText()))
	}
	up := 1.0
	if err != nil {
		families = metricFamilies{}
		up = 0
	}
	const name = "terrace_engine_up"
	families[name] = &dto.MetricFamily{
		Name:   new(name),
		Help:   new("Whether the node's engine gave its metrics."),
		Type:   dto.MetricType_GAUGE.Enum(),
		Metric: []*dto.Metric{{Gauge: &dto.Gauge{Value: &up}}},
	}
	return families
}

// mergeFamilies adds one node's series, labelled with its name.
func mergeFamilies(merged, families metricFamilies, node string) {
	for name, family := range families {
		for _, series := range family.GetMetric() {
			series.Label = append(series.Label, &dto.LabelPair{Name: new("terrace_node"), Value: &node})
		}
		switch known := merged[name]; {
		case known == nil:
			merged[name] = family
		case known.GetType() == family.GetType(): // a family has one type, which two builds may disagree on
			known.Metric = append(known.Metric, family.GetMetric()...)
		}
	}
}
