// What the page reads of the management routes' answers.

type Answer = { unreachable?: { process: string; error: string }[]; warnings?: string[] };
type Cached = { device: number; ram: number; disk: number; peer: number };
type Spread = { p50: number; p95: number; p99: number };

type Stats = Answer & {
  tiers: { tier: string; capacity_bytes: number; cached_bytes: number; in_use_bytes: number; pages: number; hits: number; evictions: number }[];
  usage: { tier: string; tenant: string; bytes: number }[];
};

type Member = {
  name: string;
  role: string;
  address: string;
  state: string;
  reason: string;
  running: number;
  queued: number;
  model: string;
  gpu: { name: string; memory_total_bytes: number; memory_used_bytes: number; utilization_percent: number; temperature_celsius: number } | null;
};
type Members = Answer & { nodes: Member[] };

type Step = { time: string; generations: number; hit_rate: number | null; first_token_seconds: Spread | null; fill: Record<string, number> | null };
type Traffic = Answer & {
  from: string;
  to: string;
  log_start: string | null;
  setup: string;
  statuses: Record<string, number>;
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

type Logged = {
  id: string;
  time: string;
  api: string;
  status: number;
  tenant: string;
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
  bytes: number;
};
type Tree = Answer & { branches: Branch[]; next: string };
