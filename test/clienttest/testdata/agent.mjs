// An agent on the Vercel AI SDK. Each run is one turn, and the conversation is kept in a file.
// Its one argument is a JSON object of the options below.
import { readFileSync, writeFileSync } from 'node:fs';
import { createAnthropic } from '@ai-sdk/anthropic';
import { createOpenAI } from '@ai-sdk/openai';
import { createOpenAICompatible } from '@ai-sdk/openai-compatible';
import { createSummaryMessage, generateText, splitMessages, stepCountIs, streamText, tool } from 'ai';
import { z } from 'zod';

const { provider, baseURL, contextLength, thinking, text, image, resume, stream } = JSON.parse(process.argv[2]);
const apiKey = 'none';

const providers = {
  openai: {
    model: createOpenAI({ baseURL, apiKey })('terrace'),
  },
  'openai-no-store': {
    model: createOpenAI({ baseURL, apiKey })('terrace'),
    providerOptions: { openai: { store: false } },
  },
  compatible: {
    model: createOpenAICompatible({ name: 'terrace', baseURL, apiKey, includeUsage: true })('terrace'),
  },
  anthropic: {
    model: createAnthropic({ baseURL, apiKey })('terrace'),
    providerOptions: thinking ? { anthropic: { thinking: { type: 'adaptive' } } } : {},
  },
};

const settings = {
  ...providers[provider],
  reasoning: thinking ? undefined : 'none',
  instructions: 'You help with files. Use a tool only if the request needs one.',
  tools: {
    read: tool({
      description: 'Read a text file.',
      inputSchema: z.object({ path: z.string(), lines: z.number().optional() }),
      execute: ({ path, lines }) => readFileSync(path, 'utf8').split('\n').slice(0, lines).join('\n'),
    }),
  },
  stopWhen: stepCountIs(5),
  maxRetries: 0,
};

// The request for a summary keeps the instructions, the tools and every message, so that it hits the cache.
async function compact(messages) {
  const summary = await generateText({
    ...settings,
    toolChoice: 'none',
    messages: [...messages, { role: 'user', content: 'Summarise the conversation.' }],
  });
  const { recent } = splitMessages({ messages, keepRecentExchanges: 2 });
  return [createSummaryMessage(summary.text), ...recent];
}

const saved = new URL('conversation.json', import.meta.url);
let { messages, tokens } = resume ? JSON.parse(readFileSync(saved, 'utf8')) : { messages: [], tokens: 0 };
if (tokens > 0.8 * contextLength) {
  messages = await compact(messages);
}

const content = [{ type: 'text', text }];
if (image) {
  content.push({ type: 'file', mediaType: 'image/png', data: readFileSync(image, 'base64') });
}
messages.push({ role: 'user', content });

const result = stream ? streamText({ ...settings, messages }) : await generateText({ ...settings, messages });
const steps = await result.steps;
for (const step of steps) {
  console.log(`reasoning: ${step.reasoningText ?? ''}\ntext: ${step.text}`);
}
messages.push(...(await result.responseMessages));
writeFileSync(saved, JSON.stringify({ messages, tokens: steps.at(-1).usage.totalTokens }));
