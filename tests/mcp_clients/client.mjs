// Runs the official TypeScript client against both transports.
//
// Usage, in the project that tests/cli/serving/third_party.rs makes:
//   node client.mjs URL TOKEN STIPULE

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ErrorCode } from "@modelcontextprotocol/sdk/types.js";

const [url, token, stipule] = process.argv.slice(2);

const TIMEOUT_MS = 3000;

function overHttp() {
  const requestInit = { headers: { authorization: `Bearer ${token}` } };
  return new StreamableHTTPClientTransport(new URL(`${url}/mcp`), { requestInit });
}

function overStdio() {
  return new StdioClientTransport({ command: stipule, args: ["mcp"] });
}

async function connect(transport) {
  const client = new Client({ name: "test", version: "1" });
  await client.connect(transport());
  // The client validates results only against the schemas that it has listed.
  await client.listTools();
  return client;
}

function call(client, name, input, options) {
  return client.callTool({ name, arguments: input }, undefined, options);
}

// A refund lasts while the file `hold` exists.
function hold() {
  writeFileSync("hold", "");
}

function release() {
  rmSync("hold", { force: true });
}

function countPayments() {
  return readFileSync("ledger", "utf8").split("\n").length - 1;
}

function lastStatus() {
  const run = JSON.parse(execFileSync(stipule, ["runs", "show", "--json"]));
  return run.status;
}

async function listsToolsWithoutUnionsAtTheTop(client) {
  const { tools } = await client.listTools();
  for (const { inputSchema } of tools) {
    assert.equal(inputSchema.oneOf ?? inputSchema.anyOf ?? inputSchema.allOf, undefined);
  }
}

async function callsWorkflows(client) {
  const echoed = await call(client, "flow", { text: "hi" });
  assert.deepEqual(echoed.structuredContent, { text: "hi" });

  const chosen = await call(client, "choice", { order: 7 });
  assert.deepEqual(chosen.structuredContent, { order: 7 });

  const refused = await call(client, "flow", {});
  assert.equal(refused.isError, true);

  const failed = await call(client, "flow", { text: "wrong" });
  assert.equal(failed.isError, true);
  assert.match(failed.content[0].text, /invalid_output/);
}

async function looksUpAWaitingRun(client) {
  const waiting = await call(client, "gated", { text: "hi" });
  const found = await call(client, "stipule_get_run", { id: waiting.structuredContent.id });
  assert.equal(found.structuredContent.status, "waiting");
}

async function timeOut(client) {
  hold();
  const refund = call(client, "refund", { text: "order 7" }, { timeout: TIMEOUT_MS });
  await assert.rejects(refund, { code: ErrorCode.RequestTimeout });
}

async function callsAgainAndPaysOnce(client) {
  const before = countPayments();
  const retried = await call(client, "refund", { text: "order 7" });
  assert.deepEqual(retried.structuredContent, { text: "order 7" });
  assert.equal(countPayments(), before);

  await call(client, "refund", { text: "order 7" });
  assert.equal(countPayments(), before + 1);
}

async function outlastsItsTimeoutOnProgress(client) {
  const onprogress = ({ progress }) => {
    if (progress * 1000 > TIMEOUT_MS) {
      release();
    }
  };

  hold();
  const options = { timeout: TIMEOUT_MS, resetTimeoutOnProgress: true, onprogress };
  const result = await call(client, "refund", { text: "order 8" }, options);
  assert.deepEqual(result.structuredContent, { text: "order 8" });
}

setTimeout(() => assert.fail("the client hangs"), 180_000).unref();

for (const transport of [overHttp, overStdio]) {
  console.log(transport.name);
  const client = await connect(transport);
  await listsToolsWithoutUnionsAtTheTop(client);
  await callsWorkflows(client);
  await looksUpAWaitingRun(client);
  await outlastsItsTimeoutOnProgress(client);

  // The run ends before the second call, so only the record of what has arrived can prevent a
  // second payment.
  await timeOut(client);
  await client.listTools();
  release();
  while (lastStatus() !== "succeeded") {
    await sleep(50);
  }
  await callsAgainAndPaysOnce(client);

  // Over standard input, this also ends the server in the middle of the run.
  await timeOut(client);
  await client.close();
  release();
  const restarted = await connect(transport);
  await callsAgainAndPaysOnce(restarted);
  await restarted.close();
}
