// Stands in for Claude Code where a test needs what the real one would not do. It runs the hooks that it is given, and
// its prompt is a JSON list of moves.
import { spawnSync } from 'node:child_process'
import { appendFileSync, readFileSync } from 'node:fs'
import { dirname, join } from 'node:path'

const option = (name) => (process.argv.includes(name) ? process.argv[process.argv.indexOf(name) + 1] : undefined)
const { hooks } = JSON.parse(readFileSync(option('--settings'), 'utf8'))
let transcript = option('--resume') ?? join(dirname(option('--settings')), 'first.jsonl')
if (option('--resume')) process.stdout.write(readFileSync(transcript))
const write = (type, content) => appendFileSync(transcript, `${JSON.stringify({ type, message: { content } })}\n`)

/** Whether every hook lets it go on. */
const hook = (event, fields, payload = { hook_event_name: event, transcript_path: transcript, ...fields }) =>
  (hooks[event] ?? [])
    .flatMap((group) => group.hooks)
    .map(({ command }) => spawnSync('sh', ['-c', command], { input: JSON.stringify(payload), encoding: 'utf8' }))
    .every(
      ({ status, stdout, stderr }) => (
        process.stderr.write(stdout + stderr), status === 0 && !stdout.includes('"deny"')
      ),
    )

const moves = {
  prompt: (prompt) => hook('UserPromptSubmit', { prompt }) && write('user', prompt),
  sh(command) {
    const id = String(Math.random())
    write('assistant', [{ type: 'tool_use', id, name: 'Bash', input: { command } }])
    const mayRun = hook('PreToolUse', { tool_use_id: id, tool_name: 'Bash', tool_input: { command } })
    const content = mayRun ? spawnSync('sh', ['-c', command], { encoding: 'utf8' }).stdout : 'refused'
    if (mayRun) hook('PostToolUse', { tool_use_id: id, tool_response: content })
    write('user', [{ type: 'tool_result', tool_use_id: id, content }])
  },
  answer(text) {
    write('assistant', text)
    hook('Stop', { last_assistant_message: text })
  },
  /** Changes files without a call, as a person or a background process would. */
  aside: (command) => spawnSync('sh', ['-c', command]),
  garble: (line) => appendFileSync(transcript, `${line}\n`),
  strangeHook: (payload) => hook('PreToolUse', {}, payload),
  clear: () => (transcript = join(dirname(transcript), 'second.jsonl')),
}
for (const move of JSON.parse(process.argv.at(-1))) for (const [name, given] of Object.entries(move)) moves[name](given)
