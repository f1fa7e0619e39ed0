import { spawnSync } from 'node:child_process'
import { join } from 'node:path'
import { MockLanguageModelV3 } from 'ai/test'
import { createRig, withSeedSnapshot, withSessionId } from 'belay'
import { scratch } from '../support/files.js'
import { simulate } from '../support/sessions.js'

export const KEY = { key: 'k' }

/** Starts or resumes session `s` in a simulated process of its own, which `crash()` ends. */
export async function own(store, loop, { seed, files = seed !== undefined, intercept } = {}) {
  const process = await simulate(store, { intercept })
  const workspace = files ? { placement: 'per-session', dir: scratch() } : undefined
  const rig = createRig({ store: process, loop, workspace })
  const isNew = (await store.logs.last('s')) === 0
  const session = await (isNew
    ? rig.newSession(withSessionId('s'), ...(seed ? [withSeedSnapshot(seed)] : []))
    : rig.resumeSession('s'))
  // Without the shutdown, which can store nothing, its open turn would keep the test's real process alive.
  const crash = () => (process.crash(), void session.shutdown({ grace: 0 }).catch(() => {}))
  return { session, crash }
}

export const say = (text, id = 't') => [
  { type: 'text-start', id },
  ...text.split(/(?= )/).map((delta) => ({ type: 'text-delta', id, delta })),
  { type: 'text-end', id },
]

let calls = 0
export const call = (toolName, input = {}, more = {}) => ({
  type: 'tool-call',
  toolCallId: `call-${++calls}`,
  toolName,
  input: JSON.stringify(input),
  ...more,
})

export const finish = (unified) => ({
  type: 'finish',
  finishReason: { unified, raw: unified },
  usage: { inputTokens: { total: 10 }, outputTokens: { total: 3 } },
})

/**
 * A model that gives these answers in turn, and then "done". Each is a text, stream parts, or a function that gives a
 * stream.
 */
export function modelOf(...answers) {
  const model = new MockLanguageModelV3({
    async doStream(options) {
      const answer = answers[model.doStreamCalls.length - 1] ?? 'done'
      if (typeof answer === 'function') return { stream: ReadableStream.from(await answer(options)) }
      const parts = typeof answer === 'string' ? say(answer) : [answer].flat()
      const reason = parts.some(({ type }) => type === 'tool-call') ? 'tool-calls' : 'stop'
      return { stream: ReadableStream.from(parts.at(-1)?.type === 'finish' ? parts : [...parts, finish(reason)]) }
    },
  })
  return model
}

/** The results of tools, as the model was shown them in its latest call. */
export const shownTo = (model) =>
  model.doStreamCalls
    .at(-1)
    .prompt.flatMap(({ role, content }) => (role === 'tool' ? content.map((part) => part.output ?? part) : []))

/** What the compiler says of types.ts in this project, or in a copy of it. */
export function typeErrorsIn(cwd) {
  const options = '--ignoreConfig --noEmit --strict --skipLibCheck --module nodenext --target esnext --types node'
  const tsc = join(import.meta.dirname, '../../node_modules/.bin/tsc')
  const { status, stdout } = spawnSync(tsc, [...options.split(' '), 'test/loops/types.ts'], { cwd, encoding: 'utf8' })
  return status === 0 ? '' : `${status}: ${stdout}`
}
