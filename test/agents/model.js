// A scripted model on loopback, which speaks Anthropic's Messages and OpenAI's Responses.
// A prompt names its script as `play:NAME`. The number of tool results since then says which calls come next.
import { once } from 'node:events'
import { createServer } from 'node:http'
import { json } from 'node:stream/consumers'
import { setTimeout as sleep } from 'node:timers/promises'

const textOf = (content) =>
  typeof content === 'string' ? content : (content ?? []).map(({ text }) => text ?? '').join('')

/** For each agent, by the name of its shell tool: the tool call for a step of a script. */
const TOOLS = {
  Bash: ({ sh, write, edit, from, to }) =>
    sh
      ? ['Bash', { command: sh }]
      : write
        ? ['Write', { file_path: write, content: to }]
        : ['Edit', { file_path: edit, old_string: from, new_string: to }],
  bash: ({ sh, write, edit, from, to }) =>
    sh
      ? ['bash', { command: sh, description: 'run' }]
      : write
        ? ['write', { filePath: write, content: to }]
        : ['edit', { filePath: edit, oldString: from, newString: to }],
  exec_command({ sh, write, edit, from, to, escalates }) {
    const asking = escalates && { sandbox_permissions: 'require_escalated', justification: 'test' }
    if (sh) return ['exec_command', { cmd: sh, yield_time_ms: 30_000, login: false, ...asking }]
    const change = write ? `*** Add File: ${write}\n+${to}` : `*** Update File: ${edit}\n@@\n-${from}\n+${to}\n`
    return ['apply_patch', `*** Begin Patch\n${change}*** End Patch\n`]
  },
  // Codex's newer models have one tool, which runs code that calls the others.
  exec(step) {
    const [name, input] = TOOLS.exec_command(step)
    return ['exec', `text(await tools.${name}(${JSON.stringify(input)}))`]
  },
}

const MESSAGES = {
  read: ({ messages }) =>
    messages.flatMap(({ role, content }) =>
      (typeof content === 'string' ? [{ type: 'text', text: content }] : content).map((part) => {
        if (part.type === 'tool_use') return { call: JSON.stringify(part.input) }
        return part.type === 'tool_result' ? { result: textOf(part.content) } : { [role]: part.text ?? '' }
      }),
    ),
  *write(calls, text, newId) {
    const usage = { input_tokens: 1, output_tokens: 1 }
    yield {
      type: 'message_start',
      message: { id: `msg_${newId()}`, type: 'message', role: 'assistant', model: 'scripted', content: [], usage },
    }
    const blocks = calls.map(([name, input]) => [
      { type: 'tool_use', id: `toolu_${newId()}`, name, input: {} },
      { type: 'input_json_delta', partial_json: JSON.stringify(input) },
    ])
    if (calls.length === 0)
      blocks.push([
        { type: 'text', text: '' },
        { type: 'text_delta', text },
      ])
    for (const [index, [block, delta]] of blocks.entries()) {
      yield { type: 'content_block_start', index, content_block: block }
      yield { type: 'content_block_delta', index, delta }
      yield { type: 'content_block_stop', index }
    }
    yield { type: 'message_delta', delta: { stop_reason: calls.length > 0 ? 'tool_use' : 'end_turn' }, usage }
    yield { type: 'message_stop' }
  },
}

const RESPONSES = {
  read: ({ input }) =>
    input.map((item) => {
      if (item.type?.endsWith('_call')) return { call: item.arguments ?? item.input }
      return item.type?.endsWith('_output') ? { result: textOf(item.output) } : { [item.role]: textOf(item.content) }
    }),
  *write(calls, text, newId) {
    const id = `resp_${newId()}`
    const items = calls.map(([name, input]) => ({
      name,
      call_id: `call_${newId()}`,
      ...(typeof input === 'string'
        ? { type: 'custom_tool_call', input }
        : { type: 'function_call', arguments: JSON.stringify(input) }),
    }))
    if (calls.length === 0)
      items.push({ type: 'message', id: `msg_${newId()}`, role: 'assistant', content: [{ type: 'output_text', text }] })
    yield { type: 'response.created', response: { id } }
    for (const item of items) yield { type: 'response.output_item.done', item }
    yield {
      type: 'response.completed',
      response: { id, usage: { input_tokens: 1, output_tokens: 1, total_tokens: 2 } },
    }
  },
}

const toolNames = (tools = []) => tools.flatMap((tool) => (tool.tools ? toolNames(tool.tools) : tool.name))
const scriptIn = ({ user = '' }) => [...user.matchAll(/play:(\w+)/g)].at(-1)?.[1]

/**
 * `scripts` has, by name, a list of steps or of lists of steps to make at once. The answer is `done:NAME`.
 * `heard` gets each conversation that the model is sent, as a list of `play:…`, `done:…`, `{ call }` and `{ result }`.
 */
export async function startModel({ thinksMs = 0 } = {}) {
  const model = { scripts: {}, heard: [], bodies: [], times: [] }
  let ids = 0
  async function serve(request, response) {
    const api = { messages: MESSAGES, responses: RESPONSES }[
      new URL(request.url, 'http://host').pathname.split('/').at(-1)
    ]
    if (!api || request.method !== 'POST') return response.writeHead(404).end('{}')
    const body = await json(request).catch(() => undefined)
    if (!body) return response.destroy()
    const items = api.read(body)
    const names = toolNames([...(body.tools ?? []), ...(body.input ?? []).flatMap((item) => item.tools ?? [])])
    // A request without tools, or for JSON, is for a title.
    const callFor = TOOLS[Object.keys(TOOLS).find((name) => names.includes(name))]
    const at = items.findLastIndex(scriptIn)
    const name = callFor && !body.text?.format && at >= 0 ? scriptIn(items[at]) : undefined
    let results = items
      .slice(at)
      .filter(({ result }) => result !== undefined && !result.includes('same call again')).length
    const next =
      model.scripts[name]?.map((steps) => [steps].flat()).find((steps) => (results -= steps.length) < 0) ?? []
    if (name) {
      const brief = (item) =>
        'call' in item || 'result' in item
          ? item
          : (scriptIn(item) && `play:${scriptIn(item)}`) || item.assistant?.match(/done:\w+/)?.[0]
      model.heard.push(items.map(brief).filter(Boolean))
      model.bodies.push(JSON.stringify(body))
      model.times.push(performance.now())
      await sleep(thinksMs)
    }
    response.writeHead(200, { 'content-type': 'text/event-stream' })
    for (const event of api.write(
      next.map((step) => callFor(step)),
      name ? `done:${name}` : 'A title',
      () => ++ids,
    ))
      response.write(`event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`)
    response.end()
  }
  const server = createServer((request, response) => void serve(request, response))
  await once(server.listen(0, '127.0.0.1').unref(), 'listening')
  server.on('connection', (socket) => socket.unref())
  return Object.assign(model, { url: `http://127.0.0.1:${server.address().port}` })
}
