// Package hub turns a model name into a folder, downloading from the Hugging Face hub if it must.
//
// It shares its cache, locks and environment variables with the huggingface_hub Python package.
package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/terrace-kv/terrace/internal/engine/model/safetensors"
)

const (
	configFile        = "config.json"
	parallelDownloads = 4
)

// optionalFiles are fetched when the repository has them.
var optionalFiles = []string{
	"generation_config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json",
	"added_tokens.json", "chat_template.jinja", "chat_template.json", "hf_quant_config.json",
	"additional_chat_templates/tool_use.jinja",
}

// Options says what Resolve fetches.
type Options struct {
	// Revision is a branch, tag or commit. Empty means main.
	Revision string
	// Weights fetches the safetensors files as well as the configuration and tokenizer.
	Weights bool
	// Progress gets a bar if it is a terminal and plain lines otherwise. It may be nil.
	Progress io.Writer
}

// Resolve returns the folder that holds model, which is a folder already or a hub id.
// If the hub does not answer for the model, a cached copy is used.
func Resolve(ctx context.Context, model string, o Options) (dir string, err error) {
	info, err := os.Stat(model)
	switch {
	case err == nil && info.IsDir():
		return model, nil
	case err == nil:
		return "", fmt.Errorf("model %q is a file: give the folder that holds %s and the weights", model, configFile)
	case !isID(model) && errors.Is(err, fs.ErrNotExist):
		return "", fmt.Errorf("model folder %q does not exist, and the name is not a hub id such as owner/name", model)
	case !isID(model):
		return "", fmt.Errorf("model folder: %w", err)
	}
	s, err := readSettings()
	if err != nil {
		return "", err
	}
	if dir, err = resolveID(ctx, s, model, o); err != nil {
		return "", fmt.Errorf("model %q is not a local folder, and fetching it failed: %w", model, err)
	}
	return dir, nil
}

var idPattern = regexp.MustCompile(`^(\b[\w.-]{1,96}\b/)?\b[\w.-]{1,96}\b$`)

func isID(model string) bool {
	return idPattern.MatchString(model) && !strings.Contains(model, "--") && !strings.Contains(model, "..")
}

// repo is one model, on the hub and in the cache.
type repo struct {
	client   *client
	cache    cache
	progress io.Writer
}

func resolveID(ctx context.Context, s settings, id string, o Options) (string, error) {
	revision := cmp.Or(o.Revision, "main")
	if !fs.ValidPath(revision) || revision == "." {
		return "", fmt.Errorf("revision %q is not a branch, tag or commit", revision)
	}
	r := repo{client: newClient(s, id), cache: newCache(s.cacheDir, id), progress: o.Progress}
	defer r.client.http.CloseIdleConnections()
	if s.quiet {
		r.progress = nil
	}

	cached, notCached := r.cache.lookup(revision, o.Weights)
	if s.offline {
		if notCached != nil {
			return "", fmt.Errorf("offline mode is on (HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE) and %w", notCached)
		}
		return cached, nil
	}
	attempts := maxAttempts
	if notCached == nil {
		attempts = 1 // No start should wait on retries when there is a copy to use.
	}
	var commit string
	var files []string
	err := r.client.retry(ctx, attempts, func() (err error) {
		commit, files, err = r.client.list(ctx, revision)
		return err
	})
	if err != nil {
		if notCached != nil || ctx.Err() != nil {
			return "", err
		}
		slog.Warn("using the cached model without checking for a newer one", "model", id, "error", err)
		return cached, nil
	}

	if err := r.fetchSnapshot(ctx, commit, files, o.Weights); err != nil {
		return "", err
	}
	// A ref that leads to weights moves only to a snapshot that has them too, or
	// an update cut short would leave nothing to use offline.
	_, oldErr := r.cache.lookup(revision, true)
	if _, newErr := r.cache.lookup(commit, true); newErr == nil || oldErr != nil {
		if err := r.cache.setRef(revision, commit); err != nil {
			slog.Warn("cannot record the model's revision for offline use", "model", id, "error", err)
		}
	}
	return r.cache.snapshot(commit, ""), nil
}

// fetchSnapshot fetches those of the repository's files that Terrace reads.
func (r repo) fetchSnapshot(ctx context.Context, commit string, files []string, weights bool) error {
	if !slices.Contains(files, configFile) {
		return lacks(configFile, files)
	}
	names := slices.DeleteFunc(slices.Clone(optionalFiles), func(name string) bool { return !slices.Contains(files, name) })
	// With this file the model is refused, where it would be served without its adapter.
	hasAdapter := slices.ContainsFunc(files, func(name string) bool { return strings.HasPrefix(name, "adapter_model.") })
	if hasAdapter && slices.Contains(files, safetensors.AdapterFile) {
		names = append(names, safetensors.AdapterFile)
	}
	switch {
	case !weights:
	case slices.Contains(files, safetensors.SingleFile):
		names = append(names, safetensors.SingleFile)
	case slices.Contains(files, safetensors.IndexFile):
		if err := r.fetch(ctx, commit, []string{safetensors.IndexFile}); err != nil {
			return err
		}
		shards, err := safetensors.Shards(r.cache.snapshot(commit, safetensors.IndexFile))
		if err != nil {
			return err
		}
		names = append(names, shards...)
	default:
		return lacks(safetensors.SingleFile+" or "+safetensors.IndexFile, files)
	}
	// The config comes last, so that a snapshot with one is known to have its optional files.
	return r.fetch(ctx, commit, append(names, configFile))
}

func lacks(what string, files []string) error {
	for _, name := range files {
		if ext := filepath.Ext(name); ext == ".gguf" || ext == ".bin" && strings.Contains(name, "model") {
			return fmt.Errorf("the repository has no %s; it has %s, but Terrace reads only safetensors weights", what, name)
		}
	}
	return fmt.Errorf("the repository has no %s", what)
}

// fetch downloads the named files that the snapshot lacks, then links them into it in order.
func (r repo) fetch(ctx context.Context, commit string, names []string) error {
	names = slices.DeleteFunc(names, func(name string) bool { return exists(r.cache.snapshot(commit, name)) })
	files := make([]file, len(names))
	err := each(ctx, names, func(ctx context.Context, i int) error {
		return r.client.retry(ctx, maxAttempts, func() (err error) {
			files[i], err = r.client.stat(ctx, commit, names[i])
			return err
		})
	})
	if err != nil {
		return err
	}
	var total int64
	for _, f := range files {
		total += f.size
	}
	bar := newProgress(r.progress, r.client.id, total)
	defer bar.close()
	err = each(ctx, names, func(ctx context.Context, i int) error { return r.download(ctx, files[i], bar) })
	if err != nil {
		return err
	}
	for _, f := range files {
		if err := r.cache.link(commit, f.name, f.etag); err != nil {
			return err
		}
	}
	return nil
}

// each runs do for a few names at a time, and stops at the first error.
func each(ctx context.Context, names []string, do func(ctx context.Context, i int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelDownloads)
	for i, name := range names {
		group.Go(func() error {
			if err := do(ctx, i); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			return nil
		})
	}
	return group.Wait()
}
