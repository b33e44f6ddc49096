// Conversations and tokens. All of it is untrusted, and is shown as plain text.

import { h } from "../dom.js";
import { count, figure } from "../format.js";

export const messageText = (message) =>
  [message.content, message.tool_calls && JSON.stringify(message.tool_calls)].filter(Boolean).join("\n");
export const conversation = (messages) =>
  h(
    ".prompt",
    messages.map((each) => h(".text", h("span.role", each.role), messageText(each))),
  );
export const answer = (title, ...contents) => h(".answer", h("h3", title), h(".text", contents));
export const sideOf = (rank) => (rank ? (rank > 1 ? `Rejected, rank ${rank}` : "Rejected") : "Chosen");

export const shadedSamples = (samples) =>
  samples.map((sample) =>
    h(
      "article",
      h(
        "h3",
        `Line ${sample.line}`,
        h("span.muted", ` · a prompt of ${count(sample.prompt.length)} tokens, not scored`),
      ),
      h(".prompt.text", sample.prompt.map((token) => token.text).join("")),
      h(".sides", sample.responses.map(shadedResponse)),
    ),
  );

function shadedResponse({ rank, tokens }) {
  const heaviest = tokens.reduce((most, token) => Math.max(most, token.weight), 0) || 1;
  const spans = tokens.map((token) => {
    const span = h(
      token.computed ? "span.token" : "span.token.spared",
      { title: `weight ${figure(token.weight)}` },
      token.text,
    );
    span.style.setProperty("--weight", token.weight / heaviest);
    return span;
  });
  const computed = tokens.filter((token) => token.computed).length;
  const note = ` · ${computed} of ${tokens.length} tokens computed, the heaviest at ${figure(heaviest)}`;
  return answer([sideOf(rank), h("span.muted", note)], spans);
}
