// What the page reads of the management routes' answers.

type Answer = { unreachable?: { process: string; error: string }[] };
type Cached = { device: number; ram: number; disk: number; peer: number };
type Spread = { p50: number; p95: number; p99: number };

type Stats = Answer & {
  tiers: {
    tier: string;
    capacity_bytes: number;
    cached_bytes: number;
    in_use_bytes: number;
    pinned_bytes?: number;
    pages: number;
    hits: number;
    evictions: number;
  }[];
  usage: { tier: string; tenant: string; bytes: number }[];
};

type Uptime = { uptime_seconds: number | null; restarts: number; restarts_since: string; restarted: string | null; restart_cause: string };
type Member = Uptime & {
  name: string;
  role: string;
  address: string;
  state: string;
  reason: string;
  running: number;
  queued: number;
  model: string;
  engine: string;
  gpu: {
    index: number;
    name: string;
    memory_total_bytes: number;
    memory_used_bytes: number;
    utilization_percent: number;
    temperature_celsius: number;
  } | null;
};
type Members = Answer & {
  nodes: Member[];
  warnings: string[];
  time: string;
  gateway: Uptime;
  models: { name: string; aliases: string[]; ready: boolean; nodes: number; ready_decode_nodes: number; ready_prefill_nodes: number }[];
  left: { name: string; time: string }[];
};

type Step = { time: string; generations: number; hit_rate: number | null; first_token_seconds: Spread | null; fill: Record<string, number> | null };
type Failure = { status: number; cause: string; requests: number; latest: string };
type Traffic = Answer & {
  from: string;
  to: string;
  log_start: string | null;
  setup: string;
  statuses: Record<string, number>;
  failures: Failure[];
  generations: number;
  prompt_tokens: Spread | null;
  tokens: { input: number; cached: number; uncached: number; output: number };
  hit_rate: number | null;
  cached: Cached;
  misses: Record<string, { requests: number; tokens: number; latest: string }>;
  seconds: { first_token: Spread | null };
  tokens_per_second: { decode: Spread | null };
  series: Step[];
};

type Estimate = { hit_rate: number; device_hit_rate: number; ram_hit_rate: number; disk_hit_rate: number };
type SizeChange = Estimate & { tier: string; factor: number; bytes: number; prefill_seconds_saved: number };
type Sizing = Answer & {
  actual_hit_rate: number | null;
  current: Estimate | null;
  infinite: { hit_rate: number; prefill_seconds_saved: number } | null;
  changes: SizeChange[];
  notes: string[] | null;
};

type Logged = {
  id: string;
  time: string;
  api: string;
  status: number;
  tenant: string;
  model: string;
  conversation: string;
  client_request_id: string;
  trace_id: string;
  failure: string;
  prompt_tokens: number;
  cached: Cached;
  output_tokens: number;
  miss_reason: string;
  cause: { difference: string; request: string } | null;
  prefill_node: string;
  decode_node: string;
  queue_seconds: number;
  first_token_seconds: number;
  total_seconds: number;
};
type Requests = Answer & { requests: Logged[] };
type Explained = Answer & { prompts: { why: string; request: Logged }[] };

type Branch = {
  level: number;
  total_bytes: number;
  leaves: number;
  omitted: number;
  key: string;
  tenant: string;
  model: string;
  page_tokens: number;
  depth: number;
  pages: number;
  tiers: Cached;
  pinned_pages: number;
  pinned_key: string;
  total_pinned_pages: number;
  bytes: number;
};
type Tree = Answer & { branches: Branch[]; next: string };

type Kind = { tenant: string; model: string; page_tokens: number };
type PinnedPage = Kind & { key: string; process: string; depth: number; pinned_until: string };
type Pins = Answer & { pins: PinnedPage[]; next: string };
type Run = { depth: number; pages: number; places: string[]; pinned_until: string | null };
type Prefix = Answer & Kind & { key: string; pages: number; bytes: number; runs: Run[]; last_used: string | null };
