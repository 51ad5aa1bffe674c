// The types of the API's documents, as far as the pages read them. `/openapi.json` has them whole.

/** Draws a page into `main`. `signal` is aborted when the user leaves the page. */
type Page = (context: {
  main: HTMLElement;
  id: string;
  query: URLSearchParams;
  signal: AbortSignal;
}) => Promise<void>;

/** A section of the navigation bar. A user with any one of its rights sees it. */
type Section = { title: string; rights: Right[]; index: Page; detail?: Page };

interface JSON {
  rawJSON(text: string): object;
}

type Right = "run" | "read" | "approve" | "feedback" | "rollout";

type Me = { principal: string; may: Right[]; project: string; problem: string | null };

type Timed = { status: string; started_at: string; ended_at: string | null };

type Usage = {
  model_calls: number;
  input_tokens: number;
  output_tokens: number;
  cost_usd: number | null;
};

type Failure = { kind: string; message: string; step: string | null };

type Version = { id: string; version: string; digest: string };

type Model = { name: string; provider: string; requested: string; answered?: string | null };

type Schema = {
  $ref?: string;
  type?: string | string[];
  title?: string;
  description?: string;
  format?: string;
  default?: unknown;
  examples?: unknown[];
  enum?: unknown[];
  minimum?: number;
  maximum?: number;
  items?: Schema;
  anyOf?: Schema[];
  oneOf?: Schema[];
  properties?: Record<string, Schema>;
  required?: string[];
};

type StepOutline = {
  name: string;
  kind: string;
  stage: number;
  needs: string[];
  skills: Version[];
  grants: { capability: string; always_needs_approval: boolean }[];
  workflow: { workflow: string } | null;
  asserts: string | null;
  event?: string | null;
  sleep?: string | null;
  when: string | null;
  for_each: string | null;
  until: string | null;
};

type Workflow = {
  name: string;
  description: string | null;
  input_schema: Schema | null;
  problem: string | null;
  plan: { steps: StepOutline[] };
};

type RunSummary = { id: string; workflow: string; status: string; started_at: string };

type StepResult = { status: string; output: unknown; error: Failure | null };

type Wait = {
  step: string;
  number: number;
  kind: "approval" | "in_doubt" | "event" | "timer";
  message: string;
  approvers: string[] | null;
  expires_at: string | null;
  call?: { capability: string; args: unknown };
  event?: string;
  key?: string;
  show?: unknown;
  edit?: { value: unknown; schema: Schema };
};

type Question = Wait & {
  run: string;
  workflow: string;
  principal: string;
  started_at: string;
  may_answer: boolean;
};

type Run = RunSummary &
  Timed &
  StepResult & {
    parent: string | null;
    principal: string;
    input: unknown;
    steps: Record<string, StepResult>;
    failed_items: { step: string; failed: number; total: number }[];
    waiting: Wait[];
    usage: Usage;
    usage_by_step: Record<string, Usage>;
  };

type Span = Timed & {
  id: number;
  parent: number | null;
  step: string;
  kind: string;
  name?: string;
  skill?: Version | null;
  model?: Model;
  cached?: boolean;
  capability?: string;
  reason?: string;
};

type Call = {
  capability: string;
  args: unknown;
  allowed: boolean;
  rule: string | null;
  approved_by: string | null;
  resolved_by: string | null;
  outcome: string;
  result: unknown;
  error: Failure | null;
};

type Message = {
  role: string;
  content: string;
  tool_calls?: { name: string; arguments: string }[];
};

type PersonResponse = {
  by: { user: string; claim?: string };
  answer: string | object;
  note?: string;
};

type Decision = Timed &
  StepResult & {
    run: string;
    shadow_of?: string;
    step: string;
    skill: Version | null;
    arm: string | null;
    arm_reason: string | null;
    other_skills: (Version & { arm: string })[];
    model: Model | null;
    input: unknown;
    cached: boolean;
    repairs: number;
    upstream: string[];
    usage: Usage;
    calls: Call[];
    messages: Message[];
    context: { name: string; source: string; digest: string }[];
    responses: PersonResponse[];
    show?: unknown;
    proposed?: unknown;
    feedback: Feedback[];
  };

type Feedback = {
  metric: string;
  value: number | null;
  at: string;
  by: string;
  expect?: unknown;
  note?: string;
  error?: string;
};

type Release = Version & { stable: boolean; published_at: string; published_by: string };

type Skill = Version & {
  description: string | null;
  risk: string;
  owner: string | null;
  path: string | null;
  required_capabilities: string[];
  requires_approval: string[];
  input_schema: Schema;
  output_schema: Schema;
  instructions: string;
  prompt?: string;
  published: Release[];
};

type Change = { bump: string; message: string; counterexample?: unknown };

type Diff = {
  required_bump: string;
  changes: Change[];
  broken_workflows: string[];
};

type Samples = { stable: number; candidate: number };

type Guard = {
  name: string;
  phase: string;
  samples: Samples;
  stable: number | null;
  candidate: number | null;
  interval: [number, number];
  verdict: string;
  summary: string;
};

type RolloutStatus = {
  skill: string;
  previous: string;
  candidate: string;
  state: string;
  stage: string | number | null;
  stages: (string | number)[];
  metrics: string[];
  reason: string;
  missing: string[];
  samples: Samples;
  guards: Guard[];
  history: { at: string; by: string; change: string; reason: string }[];
  models: Record<"stable" | "candidate", { name: string }> | null;
  warnings: string[];
  monitor_errors: { monitor: string; count: number; last_error: string }[];
  affected_workflows: { workflow: string; problem: string }[];
};
