import { appendFileSync, existsSync } from 'node:fs'
import { connect } from 'node:net'
import { join } from 'node:path'
import type { Entry } from './agent.js'

// opencode loads this file, which must export nothing else. It has no command hooks, and keeps its conversations in a
// database. So this calls the same hooks as the other agents do, and writes each change of a message to a transcript.

const { BELAY_HOOK_PORT: port, BELAY_HOOK_TOKEN: token, BELAY_TRANSCRIPTS: folder = '' } = process.env

function callHook(payload: Entry): Promise<Entry | undefined> {
  return new Promise((resolve, reject) => {
    let reply = ''
    const gone = () => reject(new Error('Belay is not recording, so this cannot go on.'))
    connect(Number(port), '127.0.0.1')
      .on('error', gone)
      .on('data', (bytes) => (reply += bytes))
      .on('close', () => (reply ? resolve(reply.trim() ? JSON.parse(reply).hookSpecificOutput : undefined) : gone()))
      .write(`${token}\n${JSON.stringify(payload)}\0`)
  })
}

export async function BelayPlugin({ client }: Entry) {
  if (!port) return {}
  /** The sessions that the user has prompted, as against those of subagents, with the last answer and error of each. */
  const prompted = new Map<string, { answer?: string; error?: string }>()
  const inputs = new Map<string, Entry>()
  const running = new Set<string>()
  const pathOf = (id: string) => join(folder, `${id}.jsonl`)
  const write = (id: string, entry: Entry) =>
    prompted.has(id) && appendFileSync(pathOf(id), `${JSON.stringify(entry)}\n`)
  const hook = (name: string, id: string, fields: Entry) =>
    callHook({
      hook_event_name: name,
      ...(prompted.has(id) ? { transcript_path: pathOf(id) } : { agent_id: id }),
      ...fields,
    })

  async function follow(id: string) {
    const { data: session } = await client.session.get({ path: { id } })
    if (session.parentID) return
    const { data: messages } = existsSync(pathOf(id)) ? { data: [] } : await client.session.messages({ path: { id } })
    prompted.set(id, {})
    write(id, { session })
    for (const { info, parts } of messages) {
      write(id, { message: info })
      for (const part of parts) write(id, { part })
    }
  }

  async function partChanged(part: Entry) {
    const { sessionID: id, callID, state } = part
    const last = prompted.get(id)
    if (last && part.type === 'text' && part.time?.end) last.answer = part.text
    // A command's output so far comes again and again.
    if (state?.status === 'running' && running.has(callID)) return
    write(id, { part })
    if (state?.status === 'running') running.add(callID)
    if (state?.status !== 'completed' && state?.status !== 'error') return
    running.delete(callID)
    inputs.delete(callID)
    await hook('PostToolUse', id, { tool_use_id: callID, tool_response: state.output, error: state.error })
  }

  async function askPermission({ id, sessionID, permission, patterns, tool }: Entry) {
    const call = inputs.get(tool?.callID) ?? { tool_name: permission, tool_input: { patterns } }
    const { decision } = (await hook('PermissionRequest', sessionID, call)) ?? {}
    if (!decision) return
    const body = decision.behavior === 'allow' ? { reply: 'once' } : { reply: 'reject', message: decision.message }
    // The client has no method for the call that takes a reason, and without one the agent would stop.
    await client._client.post({ url: `/permission/${id}/reply`, body })
  }

  async function onEvent({ type, properties }: Entry) {
    const { sessionID: id, info, part, error } = properties
    if (type === 'message.updated') write(info.sessionID, { message: info })
    if (type === 'message.part.updated') await partChanged(part)
    if (type === 'message.removed' || type === 'message.part.removed')
      write(id, { removed: properties.partID ?? properties.messageID })
    if (type === 'permission.asked') await askPermission(properties)
    const last = prompted.get(id)
    if (last && type === 'session.error') last.error = error?.data?.message ?? error?.name
    if (last && type === 'session.idle')
      await hook('Stop', id, { last_assistant_message: last.answer, error: last.error })
  }

  await callHook({ hook_event_name: 'SessionStart' })
  return {
    async 'chat.message'({ sessionID: id }: Entry, { parts }: Entry) {
      await follow(id)
      const typed = (parts as Entry[]).filter((part) => part.type === 'text' && !part.synthetic)
      await hook('UserPromptSubmit', id, { prompt: typed.map((part) => part.text).join('\n') })
    },
    async 'tool.execute.before'({ tool, sessionID, callID }: Entry, { args }: Entry) {
      const call = { tool_name: tool, tool_input: args }
      inputs.set(callID, call)
      const reply = await hook('PreToolUse', sessionID, { ...call, tool_use_id: callID })
      if (reply?.permissionDecision === 'deny') throw new Error(reply.permissionDecisionReason)
    },
    // An opencode that a tool call starts is part of that call.
    'shell.env': (_: Entry, { env }: Entry) => void (env.BELAY_HOOK_PORT = ''),
    event: ({ event }: Entry) => onEvent(event).catch(() => {}),
  }
}
