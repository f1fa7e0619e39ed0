import { spawn } from 'node:child_process'
import { randomUUID } from 'node:crypto'
import { mkdirSync, writeFileSync } from 'node:fs'
import { homedir } from 'node:os'
import { dirname, join } from 'node:path'
import { createInterface } from 'node:readline'
import { parseArgs } from 'node:util'
import { ignore } from '../../async/waiting.js'
import { UsageError } from '../../index.js'
import { type Agent, type Entry, type Environment, mapStrings, type Setup, textOf, toLines } from './agent.js'
import { hookFor, parseJson } from './hooks.js'

const EVENTS = ['UserPromptSubmit', 'PreToolUse', 'PostToolUse', 'Stop']
const LIST_TIMEOUT = 60_000

/** The options that take a value, with their short names. The others need not be known. */
const VALUED = {
  config: 'c',
  model: 'm',
  profile: 'p',
  sandbox: 's',
  image: 'i',
  'ask-for-approval': 'a',
  'output-last-message': 'o',
}
const LONG_ONLY = ['enable', 'disable', 'local-provider', 'add-dir', 'output-schema', 'color', 'thread-source']
const OPTIONS = Object.fromEntries([
  ...Object.entries(VALUED).map(([name, short]) => [name, { type: 'string', short }]),
  ...LONG_ONLY.map((name) => [name, { type: 'string' }]),
]) as Record<string, { type: 'string' }>

const homeOf = ({ HOME = homedir(), CODEX_HOME }: Environment) => CODEX_HOME ?? join(HOME, '.codex')

/** Sorts a command line into the options before `exec`, those after it, its `-c` settings and its other words. */
export function splitArguments(args: readonly string[]) {
  const parts = {
    before: [] as string[],
    after: [] as string[],
    config: [] as string[],
    words: [] as string[],
    isExec: false,
  }
  for (const token of parseArgs({ args: [...args], options: OPTIONS, strict: false, tokens: true }).tokens) {
    if (token.kind === 'option') {
      const into = token.name === 'config' ? parts.config : parts.isExec ? parts.after : parts.before
      into.push(token.rawName, ...(token.value === undefined ? [] : [token.value]))
    } else if (token.kind === 'positional') {
      if (!parts.isExec && parts.words.length === 0 && ['exec', 'e'].includes(token.value)) parts.isExec = true
      else parts.words.push(token.value)
    }
  }
  return parts
}

/** Codex skips a hook until it is trusted by its hash, which only Codex can give. Only Belay's own are trusted. */
async function trustFor({ command, env, root }: Setup, hooks: string[], commands: string[]): Promise<string> {
  const server = spawn(command, [...hooks, 'app-server'], {
    cwd: root,
    env,
    stdio: ['pipe', 'pipe', 'ignore'],
    timeout: LIST_TIMEOUT,
  })
  let failure = 'it did not list its hooks'
  server.on('error', ({ message }) => (failure = message))
  server.stdin
    .on('error', ignore)
    .write(
      toLines([
        { id: 1, method: 'initialize', params: { clientInfo: { name: 'belay', version: '1' } } },
        { method: 'initialized' },
        { id: 2, method: 'hooks/list', params: { cwds: [root] } },
      ]),
    )
  try {
    for await (const line of createInterface(server.stdout)) {
      const reply = parseJson(line)
      if (reply?.id !== 2) continue
      const listed: Entry[] = reply.result?.data?.[0]?.hooks ?? []
      const ours = listed.filter((hook) => hook.source === 'sessionFlags' && commands.includes(hook.command))
      if (ours.length < commands.length) break
      return `hooks.state={${ours.map(({ key, currentHash }) => `${JSON.stringify(key)}={trusted_hash="${currentHash}"}`).join(',')}}`
    }
  } finally {
    server.stdin.end()
    server.kill()
  }
  throw new UsageError(
    'unsupported_system',
    `Belay could not give ${command} its hooks: ${failure}. Check that it is installed, with hooks on.`,
  )
}

/** Codex finds a conversation by its id, among its own. */
function writeRollout(conversation: readonly Entry[], env: Environment) {
  const id = randomUUID()
  const now = new Date().toISOString()
  const name = `rollout-${now.slice(0, 19).replaceAll(':', '-')}-${id}.jsonl`
  const transcript = join(homeOf(env), 'sessions', ...now.slice(0, 10).split('-'), name)
  const entries = conversation.map((entry, ordinal) => {
    const renamed = mapStrings(entry, (text, key) => (key === 'thread_id' || key === 'session_id' ? id : text))
    return { ...renamed, ordinal, ...(ordinal === 0 && { payload: { ...renamed.payload, id } }) }
  })
  mkdirSync(dirname(transcript), { recursive: true })
  writeFileSync(transcript, toLines(entries), { mode: 0o600 })
  return { id, transcript }
}

const item = (payload: Entry) => [{ timestamp: new Date().toISOString(), type: 'response_item', payload }]
const isCall = ({ type, payload }: Entry) =>
  type === 'response_item' && /^(function|custom_tool)_call$/.test(payload?.type)

export const codex: Agent = {
  name: 'codex',
  loginFiles: (env) => [join(homeOf(env), 'auth.json')],
  unrecordable: ['-C', '--cd', '--worktree', '--ephemeral', '--remote', '--cloud'],
  resuming: ['resume', 'fork'],
  harmlessTools: ['update_plan', 'view_image', 'spawn_agent', 'wait_agent'],
  hasNestedCalls: true,

  meaningOf(entry) {
    const { type, payload } = entry
    const isResult = type === 'response_item' && /^(function|custom_tool)_call_output$/.test(payload?.type)
    return {
      isMessage: type === 'compacted' || (type === 'response_item' && payload?.role !== 'developer'),
      calls: isCall(entry) ? [payload.call_id] : [],
      results: isResult ? [{ id: payload.call_id, text: textOf(payload.output), failed: false }] : [],
    }
  },
  resultFor(conversation, id, output) {
    const call = conversation.findLast((entry) => isCall(entry) && entry.payload.call_id === id)
    return item({ type: `${call?.payload.type}_output`, call_id: id, output })
  },
  noteFor: (_, text) => item({ type: 'message', role: 'user', content: [{ type: 'input_text', text }] }),

  async prepare(setup) {
    const { args, env, root, conversation, prompt } = setup
    const events = prompt === undefined ? EVENTS : [...EVENTS, 'PermissionRequest']
    const hooks = events.flatMap((event) => {
      const { command, timeout } = hookFor(event)
      return ['-c', `hooks.${event}=[{hooks=[{type="command",command=${JSON.stringify(command)},timeout=${timeout}}]}]`]
    })
    const trust = await trustFor(
      setup,
      hooks,
      events.map((event) => hookFor(event).command),
    )

    const given = prompt === undefined ? args : ['exec', '--skip-git-repo-check', ...args, '-']
    const { before, after, config, words, isExec } = splitArguments(given)
    const { id, transcript } = conversation.length > 0 ? writeRollout(conversation, env) : {}
    // Without -C, it would go back to the folder that the conversation began in.
    const own = [...config, ...hooks, '-c', trust, '-C', root]
    const resume = id ? ['resume', id] : []
    const rest = words.some((word) => word.startsWith('-') && word !== '-') ? ['--', ...words] : words
    // A server in the background would run the calls, and its hooks could not reach Belay.
    const line = isExec
      ? [...before, 'exec', ...own, ...after, ...resume, ...rest]
      : [...resume, '--no-daemon', ...own, ...before, ...rest]
    return { args: line, transcript, stdin: prompt }
  },
}
