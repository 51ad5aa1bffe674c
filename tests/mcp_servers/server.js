// A server on the official TypeScript MCP SDK. Usage: node server.js [PORT]

import { randomUUID } from "node:crypto";
import { createServer } from "node:http";

import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { z } from "zod";

function textBlock(text) {
  return { type: "text", text };
}

function rows(count) {
  return Array.from({ length: count }, (_, id) => ({ id }));
}

function makeServer() {
  const server = new McpServer({ name: "shapes", version: "1.0.0" });
  const inputSchema = { count: z.number() };
  const outputSchema = { result: z.array(z.object({ id: z.number() })) };

  server.registerTool("typed", { inputSchema, outputSchema }, ({ count }) => ({
    content: [textBlock(JSON.stringify(rows(count)))],
    structuredContent: { result: rows(count) },
  }));
  server.registerTool("untyped", { inputSchema }, ({ count }) => ({
    content: rows(count).map((row) => textBlock(JSON.stringify(row))),
  }));
  server.registerTool("mixed", {}, () => ({
    content: [
      textBlock("fetched"),
      { type: "resource", resource: { uri: "repo://notes.md", text: "THE BODY" } },
      { type: "resource_link", uri: "repo://more.md", name: "more" },
      { type: "image", data: "iVBORw==", mimeType: "image/png" },
    ],
  }));
  // Cutting a string in the middle of an emoji leaves a lone surrogate.
  server.registerTool("odd", {}, () => ({ content: [textBlock("cut 😀".slice(0, 5))] }));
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

const port = process.argv[2];
if (port) {
  createServer(handle).listen(Number(port), "127.0.0.1");
} else {
  await makeServer().connect(new StdioServerTransport());
}
