import { execFile } from 'node:child_process'
import { randomBytes } from 'node:crypto'
import { writeFileSync } from 'node:fs'
import { homedir } from 'node:os'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { messageOf } from '../../errors.js'
import { type Service, UsageError } from '../../index.js'
import { type Agent, type Entry, mapStrings, type Setup } from './agent.js'
import { parseJson } from './hooks.js'

// An entry is what opencode-plugin.ts wrote: the latest state of the `session`, a `message` or a `part`, or the id of
// one that was `removed`.

const LISTENING = /listening on (http:\/\/127\.0\.0\.1:\d+)\s/
/** The id of a message or a part. Each import adds its own ending, since ids are unique in opencode's whole database. */
const ID = /^((?:msg|prt)_[0-9A-Za-z]{26})[0-9A-Za-z]*$/

/** Ids sort by time, in their first twelve digits. */
const idAfter = (id: string, kind: string) =>
  `${kind}_${id.slice(4, 16)}${'z'.repeat(6)}${randomBytes(4).toString('hex')}`

/** The conversation in the form of `opencode export`. */
export function toExport(conversation: readonly Entry[], sessionId: string, root: string) {
  const ending = sessionId.slice(-8)
  const rename = (text: string, key: string) =>
    key === 'sessionID' ? sessionId : /^id$|ID$|_id$|^removed$/.test(key) ? text.replace(ID, `$1${ending}`) : text
  const [messages, parts] = [new Map<string, Entry>(), new Map<string, Entry>()]
  let info: Entry = {}
  for (const { session, message, part, removed } of mapStrings(conversation, rename)) {
    info = session ?? info
    if (message) messages.set(message.id, { info: message, parts: [] })
    if (part) parts.set(part.id, part)
    for (const each of [messages, parts]) each.delete(removed)
  }
  for (const part of parts.values()) messages.get(part.messageID)?.parts.push(part)
  // One that has no end would show as still running.
  for (const { info } of messages.values()) if (info.role === 'assistant') info.time.completed ??= info.time.created
  const { share: _share, revert: _revert, permission: _permission, ...own } = info
  return { info: { ...own, id: sessionId, directory: root, path: undefined }, messages: [...messages.values()] }
}

async function importConversation({ command, env, root, scratch, conversation }: Setup) {
  const id = `ses_${randomBytes(13).toString('hex')}`
  const file = join(scratch, 'import.json')
  writeFileSync(file, JSON.stringify(toExport(conversation, id, root)))
  // It would begin to install packages among the user's settings, and leave a lock that stalls the next start.
  const apart = { XDG_CONFIG_HOME: scratch, XDG_STATE_HOME: scratch, npm_config_offline: 'true' }
  await promisify(execFile)(command, ['import', '--pure', file], {
    cwd: root,
    env: { ...env, ...apart, PWD: root },
  }).catch((cause: unknown) => {
    throw new UsageError('unsupported_system', `${command} could not import the conversation: ${messageOf(cause)}`, {
      cause,
    })
  })
  // The plugin adds only what is new to a transcript that exists.
  const transcript = join(scratch, `${id}.jsonl`)
  writeFileSync(transcript, '{}\n')
  return { id, transcript }
}

/** `opencode run` refuses every permission at once, so an unattended opencode runs as a server. */
async function sendPrompt(service: Service, password: string, sessionId: string | undefined, text: string) {
  const headers = { 'content-type': 'application/json', authorization: `Basic ${btoa(`opencode:${password}`)}` }
  async function post(path: string, body: object) {
    const url = `${LISTENING.exec(service.output())?.[1]}${path}`
    const response = await fetch(url, { method: 'POST', headers, body: JSON.stringify(body) })
    const answer = await response.text()
    if (!response.ok)
      throw new UsageError('unsupported_system', `opencode answered ${path} with ${response.status}: ${answer}`)
    return parseJson(answer)
  }
  const id: string = sessionId ?? (await post('/session', {}))?.id
  // Nobody is there to answer its own questions.
  await post(`/session/${id}/prompt_async`, { parts: [{ type: 'text', text }], tools: { question: false } })
}

const lastOf = (conversation: readonly Entry[], test: (entry: Entry) => unknown): Entry =>
  conversation.findLast(test) ?? {}

export const opencode: Agent = {
  name: 'opencode',
  loginFiles: ({ HOME = homedir(), XDG_DATA_HOME }) => [
    join(XDG_DATA_HOME || join(HOME, '.local/share'), 'opencode/auth.json'),
  ],
  unrecordable: ['--pure', '--attach', 'attach', '--dir'],
  resuming: ['-s', '--session', '-c', '--continue', '--fork'],
  harmlessTools: ['read', 'grep', 'glob', 'list', 'webfetch', 'websearch', 'todowrite', 'question', 'task'],

  meaningOf({ part }) {
    const { callID: id, state } = part?.type === 'tool' ? part : ({} as Entry)
    const hasEnded = state?.status === 'completed' || state?.status === 'error'
    return {
      isMessage: !!part,
      calls: id ? [id] : [],
      results: hasEnded ? [{ id, text: state.output ?? state.error, failed: state.status === 'error' }] : [],
    }
  },
  resultFor(conversation, id, output) {
    const { part } = lastOf(conversation, ({ part }) => part?.callID === id)
    const time = { start: Date.now(), end: Date.now() }
    return [
      {
        part: {
          ...part,
          state: { status: 'completed', input: part.state.input, output, title: '', metadata: {}, time },
        },
      },
    ]
  },
  noteFor(conversation, text) {
    const { message: user } = lastOf(conversation, ({ message }) => message?.role === 'user')
    const latest = conversation
      .flatMap<string>(({ message }) => message?.id ?? [])
      .sort()
      .at(-1)
    if (!user || !latest) return []
    const message = { ...user, id: idAfter(latest, 'msg'), time: { created: Date.now() } }
    return [
      { message },
      { part: { id: idAfter(latest, 'prt'), sessionID: user.sessionID, messageID: message.id, type: 'text', text } },
    ]
  },

  async prepare(setup) {
    const { args, scratch, conversation, prompt } = setup
    const config = parseJson(setup.env.OPENCODE_CONFIG_CONTENT || '{}')
    if (!config)
      throw new UsageError(
        'invalid_argument',
        'OPENCODE_CONFIG_CONTENT must be a plain JSON object, for Belay to add its plugin.',
      )
    const plugin = [...(config.plugin ?? []), new URL('./opencode-plugin.js', import.meta.url).href]
    const env = { OPENCODE_CONFIG_CONTENT: JSON.stringify({ ...config, plugin }), BELAY_TRANSCRIPTS: scratch }
    const { id, transcript } = conversation.length > 0 ? await importConversation(setup) : {}
    if (prompt === undefined)
      return { args: id ? args.toSpliced(args[0] === 'run' ? 1 : 0, 0, '--session', id) : args, env, transcript }

    const password = randomBytes(16).toString('hex')
    return {
      args: ['serve', '--hostname', '127.0.0.1', '--port', '0', ...args],
      env: { ...env, OPENCODE_SERVER_USERNAME: 'opencode', OPENCODE_SERVER_PASSWORD: password },
      transcript,
      ready: LISTENING,
      begin: (service) => sendPrompt(service, password, id, prompt),
    }
  },
}
