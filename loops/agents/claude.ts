import { randomUUID } from 'node:crypto'
import { readFileSync, writeFileSync } from 'node:fs'
import { homedir } from 'node:os'
import { join, resolve } from 'node:path'
import { UsageError } from '../../index.js'
import { type Agent, type Entry, textOf, toLines } from './agent.js'
import { hookFor, parseJson } from './hooks.js'

const EVENTS = [
  'SessionStart',
  'UserPromptSubmit',
  'PreToolUse',
  'PostToolUse',
  'PostToolUseFailure',
  'Stop',
  'StopFailure',
]

const blocksOf = ({ message }: Entry): Entry[] => (Array.isArray(message?.content) ? message.content : [])

/** Entries form a chain, each naming the one before. */
function userEntry(conversation: readonly Entry[], content: unknown): Entry[] {
  const { uuid: parentUuid, cwd, sessionId, version } = conversation.findLast(({ uuid }) => uuid) ?? {}
  const message = { role: 'user', content }
  const timestamp = new Date().toISOString()
  return [
    { parentUuid, isSidechain: false, type: 'user', message, uuid: randomUUID(), timestamp, cwd, sessionId, version },
  ]
}

/** Claude Code reads only its last `--settings`, so the user's own are merged into Belay's. */
function takeSettings(args: readonly string[]): { rest: string[]; settings: Entry } {
  const at = args.findLastIndex((word) => word === '--settings' || word.startsWith('--settings='))
  if (at < 0) return { rest: [...args], settings: {} }
  const isJoined = args[at] !== '--settings'
  const given = (isJoined ? args[at]?.slice('--settings='.length) : args[at + 1]) ?? ''
  let settings = parseJson(given)
  try {
    settings ??= parseJson(readFileSync(resolve(given), 'utf8').replace(/^\ufeff/, ''))
  } catch {
    // Reported below.
  }
  if (!settings) throw new UsageError('invalid_argument', '--settings needs a JSON object, or a file that holds one.')
  return { rest: args.toSpliced(at, isJoined ? 1 : 2), settings }
}

export const claude: Agent = {
  name: 'claude',
  loginFiles: ({ HOME = homedir(), CLAUDE_CONFIG_DIR: dir }) => [
    join(dir ?? join(HOME, '.claude'), '.credentials.json'),
    join(dir ?? HOME, '.claude.json'),
  ],
  unrecordable: [
    '--bare',
    '--safe-mode',
    '--no-session-persistence',
    '--bg',
    '--background',
    '-w',
    '--worktree',
    '--cloud',
    '--desktop',
  ],
  resuming: ['-r', '--resume', '-c', '--continue', '--session-id', '--fork-session', '--from-pr', '--teleport'],
  harmlessTools: [
    'Read',
    'Grep',
    'Glob',
    'WebFetch',
    'WebSearch',
    'TodoWrite',
    'ToolSearch',
    'AskUserQuestion',
    'Task',
    'Agent',
  ],
  // It writes every 100 ms.
  writesLate: true,

  meaningOf: (entry) => ({
    isMessage: entry.type === 'user' || entry.type === 'assistant',
    calls: blocksOf(entry).flatMap((block) => (block?.type === 'tool_use' ? block.id : [])),
    results: blocksOf(entry)
      .filter((block) => block?.type === 'tool_result')
      .map((block) => ({ id: block.tool_use_id, text: textOf(block.content), failed: !!block.is_error })),
  }),
  resultFor: (conversation, id, text) =>
    userEntry(conversation, [{ type: 'tool_result', tool_use_id: id, content: text }]),
  noteFor: userEntry,

  async prepare({ args, scratch, conversation, prompt }) {
    const { rest, settings } = takeSettings(args)
    const hooks = { ...settings.hooks }
    for (const event of prompt === undefined ? EVENTS : [...EVENTS, 'PermissionRequest'])
      hooks[event] = [{ hooks: [hookFor(event)] }, ...(hooks[event] ?? [])]
    const settingsFile = join(scratch, 'settings.json')
    writeFileSync(settingsFile, JSON.stringify({ ...settings, hooks }))

    // It adds to a file that it resumes if that is named for the session, so nothing is written among the user's own.
    const sessionId = randomUUID()
    const transcript = conversation.length > 0 ? join(scratch, `${sessionId}.jsonl`) : undefined
    if (transcript)
      writeFileSync(
        transcript,
        toLines(conversation.map((entry) => (entry.sessionId ? { ...entry, sessionId } : entry))),
      )
    const own = [...(transcript ? ['--resume', transcript] : []), ...(prompt === undefined ? [] : ['--print'])]
    return { args: ['--settings', settingsFile, ...own, ...rest], transcript, stdin: prompt }
  },
}
