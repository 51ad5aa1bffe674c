// A server on the official TypeScript MCP SDK. Usage: node server.js [PORT]

import { randomUUID } from "node:crypto";
import { createServer } from "node:http";

import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { z } from "zod";

const text = (text) => ({ type: "text", text });
const rows = (count) => Array.from({ length: count }, (_, id) => ({ id }));

function makeServer() {
  const server = new McpServer({ name: "shapes", version: "1.0.0" });
  const inputSchema = { count: z.number() };
  const outputSchema = { result: z.array(z.object({ id: z.number() })) };

  server.registerTool("typed", { inputSchema, outputSchema }, ({ count }) => ({
    content: [text(JSON.stringify(rows(count)))],
    structuredContent: { result: rows(count) },
  }));
  server.registerTool("untyped", { inputSchema }, ({ count }) => ({
    content: rows(count).map((row) => text(JSON.stringify(row))),
  }));
  server.registerTool("mixed", {}, () => ({
    content: [
      text("fetched"),
      { type: "resource", resource: { uri: "repo://notes.md", text: "THE BODY" } },
      { type: "resource_link", uri: "repo://more.md", name: "more" },
      { type: "image", data: "iVBORw==", mimeType: "image/png" },
    ],
  }));
  // Cutting a string in the middle of an emoji leaves a lone surrogate.
  server.registerTool("odd", {}, () => ({ content: [text("cut 😀".slice(0, 5))] }));
  server.registerTool("broken", {}, () => {
    throw new Error("the ledger is locked");
  });
  return server;
}

const sessions = new Map();

async function handle(request, response) {
  if (request.url !== "/mcp") {
    response.writeHead(404).end();
    return;
  }

  let transport = sessions.get(request.headers["mcp-session-id"]);
  if (!transport) {
    transport = new StreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      onsessioninitialized: (id) => sessions.set(id, transport),
    });
    await makeServer().connect(transport);
  }
  await transport.handleRequest(request, response);
}

if (process.argv[2]) {
  createServer(handle).listen(Number(process.argv[2]), "127.0.0.1");
} else {
  await makeServer().connect(new StdioServerTransport());
}
