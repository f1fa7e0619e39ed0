// What each adapter adds to a step, and what a long conversation stores.
import { randomBytes } from 'node:crypto'
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { jsonSchema, stepCountIs, streamText } from 'ai'
import { createRig, defineLoop, openStore } from 'belay'
import { agentLoop } from 'belay/ai'
import { machineLoop } from 'belay/xstate'
import { assign, createActor, createMachine, fromPromise, toPromise } from 'xstate'
import { median } from './report.js'

const STEPS = 20
const text = () => randomBytes(150).toString('base64')

const bare = defineLoop({
  name: 'bare',
  async turn(turn) {
    for (let step = 0; step < STEPS; step++) await turn.step('work', text)
  },
})

const counter = createMachine({
  context: { done: 0 },
  initial: 'working',
  states: {
    working: {
      entry: assign({ done: ({ context }) => context.done + 1 }),
      invoke: {
        src: fromPromise(async () => text()),
        onDone: [{ guard: ({ context }) => context.done < STEPS, target: 'working', reenter: true }, 'end'],
      },
    },
    end: { type: 'final' },
  },
})

/** Not a language model: it gives these parts at once. */
const modelOf = (reason, parts) => ({
  specificationVersion: 'v3',
  provider: 'bench',
  modelId: 'instant',
  supportedUrls: {},
  async doStream() {
    const usage = { inputTokens: { total: 1 }, outputTokens: { total: 1 } }
    return { stream: ReadableStream.from([...parts(), { type: 'finish', finishReason: { unified: reason }, usage }]) }
  },
})

/** Half of its steps are model calls, and half are tool calls. */
const agent = {
  model: modelOf('tool-calls', () => [
    { type: 'tool-call', toolCallId: text().slice(0, 24), toolName: 'work', input: '{}' },
  ]),
  tools: { work: { inputSchema: jsonSchema({ type: 'object' }), execute: text } },
  stopWhen: stepCountIs(STEPS / 2),
}

/** Answers with 200 characters, in 40 tokens. */
const talker = modelOf('stop', () => {
  const tokens = text().match(/.{5}/g)
  return [
    { type: 'text-start', id: 't' },
    ...tokens.map((delta) => ({ type: 'text-delta', id: 't', delta })),
    { type: 'text-end', id: 't' },
  ]
})

async function timed(work) {
  const began = performance.now()
  await work()
  return performance.now() - began
}

async function overhead(store, rounds) {
  /** The first third warms up. */
  async function perStep(measure) {
    const times = []
    for (let round = 0; round < rounds; round++) times.push(await measure())
    return median(times.slice(rounds / 3)) / STEPS
  }
  const durable = (loop) =>
    perStep(async () => {
      const session = await createRig({ store, loop }).newSession()
      return timed(() => session.send('go')).finally(() => session.shutdown())
    })
  const step = await durable(bare)
  async function row(loop, alone) {
    const [without, within] = [await perStep(() => timed(alone)), await durable(loop)]
    return {
      'library alone': without,
      'bare turn.step': step,
      'with Belay': within,
      'added by the adapter': within - without - step,
    }
  }
  return {
    XState: await row(machineLoop(counter), () => toPromise(createActor(counter).start())),
    'AI SDK': await row(agentLoop(agent), () => streamText({ ...agent, prompt: 'go' }).consumeStream()),
  }
}

/** Counts every byte that is appended to the journal or put in a blob, as the conversation grows. */
async function conversation(real, marks) {
  let bytes = 0
  const append = (id, batch) => ((bytes += batch.bytes.length), real.logs.append(id, batch))
  const put = (name, blob, ...rest) => ((bytes += blob.length), real.blobs.put(name, blob, ...rest))
  const store = await openStore({ ...real, logs: { ...real.logs, append }, blobs: { ...real.blobs, put } })
  const session = await createRig({ store, loop: agentLoop({ model: talker }) }).newSession()
  const rows = {}
  const times = []
  for (const turns of marks) {
    while (times.length < turns) times.push(await timed(() => session.send(text())))
    const messages = [...session.view.get().context.memory]
    const alone = []
    while (alone.length < 9) alone.push(await timed(() => streamText({ model: talker, messages }).consumeStream()))
    rows[`${turns} turns`] = {
      'bytes written': bytes,
      'bytes per turn': bytes / turns,
      'ms per turn': median(times.slice(-9)),
      'ms, the SDK alone': median(alone),
    }
  }
  await session.shutdown()
  await store.close()
  return rows
}

export async function run({ quick = false } = {}) {
  const dir = mkdtempSync(join(tmpdir(), 'belay-bench-'))
  const store = await openStore(dir)
  try {
    return {
      'Milliseconds per step, on SQLite': await overhead(store, quick ? 15 : 90),
      'A conversation of 400 characters a turn': await conversation(store, quick ? [10, 100] : [10, 100, 500, 1000]),
    }
  } finally {
    await store.close()
    rmSync(dir, { recursive: true })
  }
}
