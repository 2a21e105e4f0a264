// What the page reads of the API's answers. The OpenAPI document has the whole of them.

interface Resources { memory_mb: number; milli_cpus: number }

interface Host {
  name: string;
  region: string;
  edge?: boolean;
  host?: boolean;
  status: "ok" | "unreachable";
  cordoned: boolean;
  used: Resources;
  capacity?: Resources;
}

interface App {
  name: string;
  url?: string;
  machines: number;
  running: number;
  ailing: number;
  standbys: number;
  asleep_seconds: number;
  life_seconds: number;
}

interface Machine {
  id: string;
  name: string;
  app: string;
  host: string;
  state: string;
  ailing: boolean;
  standby: boolean;
  cordoned: boolean;
  on_demand: boolean;
  release?: string;
}

interface Overview { node: string; now: string; hosts: Host[]; apps: App[]; machines: Machine[]; omitted: number }

interface Wake {
  app: string;
  machine: string;
  host: string;
  from: string;
  cause: { reason?: string; method?: string; host?: string; path?: string; user_agent?: string };
  at: string;
  phases: { name: string; ms: number }[];
  status?: number;
  error?: string;
}

interface Activity {
  wakes: Wake[];
  latencies: { at: string; counts: number[] }[];
  first_bucket_ms: number;
  interval_ms: number;
  silent: string[];
}

interface LogLine { time: string; machine: string; stream: string; text: string }

/** A series' kind is its CSS class. Its points are a time and a duration, both in milliseconds. */
interface Series { kind: string; points: [number, number][] }
