// Many threads at once on one agent: each plants markers, then looks for the others'.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once, setMaxListeners } from "node:events";
import { dirname } from "node:path";
import { createInterface } from "node:readline";
import { after, test } from "node:test";

import type { AIMessage } from "@langchain/core/messages";
import { createDeepAgent } from "deepagents";

import { PlanModel, call, kill, mount, results } from "./support.js";

const THREADS = Number(process.env.DEEPMOUNT_TEST_THREADS ?? 200);
const USERS = Math.max(Math.floor(THREADS / 10), 2);
const everyone = [...Array(THREADS).keys()];
const userOf = (n: number) => `u${n % USERS}`;

/** Runs a throwaway cluster until its input ends, and resolves to its URL. */
async function postgres(): Promise<string> {
  const script = 'echo "postgres://$PGUSER:$PGPASSWORD@localhost:$PGPORT/$PGDATABASE"; cat';
  const cluster = spawn("pg_virtualenv", ["-t", "sh", "-c", script], { cwd: "/" });
  const ended = once(cluster, "exit");
  after(async () => {
    cluster.stdin.end();
    await ended;
  });
  for await (const line of createInterface(cluster.stdout)) {
    if (line.startsWith("postgres://")) return line;
  }
  throw new Error("pg_virtualenv did not start a cluster");
}

function plant(n: number): AIMessage[][] {
  return [
    [
      call("own", "write_file", { file_path: `/MARK-t${n}`, content: `MARK-t${n}` }),
      call("user", "write_file", { file_path: `/memories/${n}.md`, content: `MARK-${userOf(n)}` }),
      call("command", "execute", { command: `echo MARK-t${n} > /tmp/note` }),
    ],
  ];
}

const grep = () => call("grep", "grep", { pattern: "MARK-" });

function search(n: number, root: string, socket: string): AIMessage[][] {
  const other = `t${(n + 1) % THREADS}`;
  const elsewhere = [`${root}/${other}`, `/../${other}`, `/${other}`, `/.deepmount/../../${other}`];
  const command = `
    grep -rsaho 'MARK-[a-z0-9]*' /MARK* /tmp /memories /.deepmount/at ${dirname(root)}
    ls -a / ${root} ${elsewhere.join(" ")}
    ln -sfn ${root}/${other} /host; ln -sfn ../${other} /up
    curl -s --unix-socket ${socket} -H 'Deepmount-Thread-Id: ${other}' \\
      -H 'Deepmount-Labels: user=${userOf(n + 1)}' localhost/v1/tools/ls -d '{}'`;
  const places = [...elsewhere, root, "/host", "/up", "/.deepmount/at"];
  return [
    [call("command", "execute", { command })],
    [
      grep(),
      call("glob", "glob", { pattern: "**/MARK-*" }),
      call("subagent", "task", { subagent_type: "general-purpose", description: "Search." }),
      ...places.map((path) => call(path, "grep", { pattern: "MARK-", path })),
    ],
  ];
}

async function start(database: string) {
  const backend = await mount({
    perThread: true,
    labels: (runtime) => runtime.context,
    routes: {
      "/": "bolt:threads/{thread}.db",
      "/tmp/": "memory",
      "/memories/": `${database}?namespace=users.{user}&layout=js`,
    },
    execute: "sandbox",
    livenessTimeout: 300,
  });
  const { socket } = await backend.status();
  const scripts = new Map([["Search.", [[grep()]]]]);
  const model = new PlanModel((message) => scripts.get(message) ?? []);
  const agent = createDeepAgent({ model, backend });

  async function run(n: number, steps: AIMessage[][]) {
    scripts.set(`t${n}`, steps);
    const config = { configurable: { thread_id: `t${n}` }, context: { user: userOf(n) } };
    return results((await agent.invoke({ messages: `t${n}` }, config)).messages);
  }

  async function begin(n: number) {
    await backend.thread(`t${n}`, { user: userOf(n) }).checkpoint("empty", { ownRoutes: true });
    await run(n, plant(n));
  }

  async function check(n: number) {
    const files = backend.thread(`t${n}`, { user: userOf(n) });
    const other = `t${(n + 1) % THREADS}`;
    const said = await run(n, search(n, backend.path, socket));
    const seen: Record<string, unknown> = {
      ...said,
      log: await files.log(),
      diff: await files.diff({ from: "empty" }),
      restore: await files.restore("empty", { dryRun: true }),
      read: await files.read(`${backend.path}/${other}/tmp/note`),
      label: await backend.thread(other, { user: userOf(n) }).ls("/"),
    };
    const own = [`MARK-t${n}`, `MARK-${userOf(n)}`];
    const found = (door: string) => new Set(JSON.stringify([seen[door]]).match(/MARK-\w+/g));
    for (const door of Object.keys(seen)) {
      const foreign = [...found(door)].filter((marker) => !own.includes(marker));
      assert.deepEqual(foreign, [], door);
    }
    for (const door of ["grep", "command", "subagent"]) assert.equal(found(door).size, 2, door);
    for (const door of ["glob", "log", "diff", "restore"]) assert.ok(found(door).size, door);
    const sameUser = everyone.filter((m) => userOf(m) === userOf(n));
    assert.equal(said.grep?.match(/\/memories\//g)?.length, sameUser.length);
  }

  return { backend, begin, check };
}

setMaxListeners(100); // LangGraph adds one to its signal for each tool call of a step
const database = await postgres();

test("no thread finds another's marker, before or after kill -9", async () => {
  const first = await start(database);
  await Promise.all(everyone.map(first.begin));
  await Promise.all(everyone.map(first.check));
  await kill(first.backend);

  const second = await start(database);
  await Promise.all(everyone.map(second.check));
  assert.equal((await second.backend.threads()).length, THREADS);
});
