// This is not a language model. It follows a fixed script that mends the repository beside it, so that the example
// runs without a network or a key. Like a real model, it keeps no state, and goes by the conversation alone.
import { MockLanguageModelV3 } from 'ai/test'

const call = (toolName, input) => ({ toolName, input: JSON.stringify(input) })
const read = call('read', { path: 'sum.mjs' })
const edit = call('edit', { path: 'sum.mjs', oldText: 'total - number', newText: 'total + number' })
const test = call('shell', { command: 'node test.mjs' })

function nextMove({ role, content }) {
  const { toolName, output } = role === 'tool' ? content.at(-1) : {}
  if (output?.type === 'execution-denied') return 'I changed sum.mjs, but was not allowed to run the test.'
  if (!output || output.value.includes?.('outcome is unknown')) return read
  if (output.type === 'error-text') return `I cannot go on: ${output.value}`
  if (toolName === 'read' && output.value.includes('total - number')) return edit
  if (toolName !== 'shell') return test
  return output.value.exitCode === 0
    ? 'sum subtracted instead of adding. The test passes now.'
    : 'The test still fails.'
}

function partsOf(move, id) {
  if (typeof move !== 'string') return [{ type: 'tool-call', toolCallId: id, ...move }]
  const words = `(scripted) ${move}`.split(/(?= )/).map((delta) => ({ type: 'text-delta', id, delta }))
  return [{ type: 'text-start', id }, ...words, { type: 'text-end', id }]
}

export const scriptedModel = new MockLanguageModelV3({
  provider: 'scripted',
  modelId: 'not-a-language-model',
  async doStream({ prompt }) {
    const move = nextMove(prompt.at(-1))
    const finishReason = { unified: typeof move === 'string' ? 'stop' : 'tool-calls' }
    const finish = { type: 'finish', finishReason, usage: { inputTokens: {}, outputTokens: {} } }
    return { stream: ReadableStream.from([...partsOf(move, `move-${prompt.length}`), finish]) }
  },
})
