import { once } from 'node:events'
import { createServer } from 'node:http'
import { json } from 'node:stream/consumers'
import { createOpenAICompatible } from '@ai-sdk/openai-compatible'
import { readEvents, snapshot } from 'belay'
import { agentLoop, draftsIn, workspaceTools } from 'belay/ai'
import * as assert from 'uvu/assert'
import { collect, gate, rejects } from '../support/async.js'
import { writeTree } from '../support/files.js'
import { eventOf, eventsOf } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'
import { KEY, own } from './support.js'

const chunk = (delta, finish_reason, more) =>
  `data: ${JSON.stringify({ choices: [{ index: 0, delta, finish_reason }], ...more })}\n\n`
const begin = (response, ...deltas) =>
  response.writeHead(200, { 'content-type': 'text/event-stream' }).write(deltas.map((delta) => chunk(delta)).join(''))
const answers =
  (reason, ...deltas) =>
  (response) => {
    begin(response, ...deltas)
    response.end(`${chunk({}, reason, { usage: { prompt_tokens: 7, completion_tokens: 2 } })}data: [DONE]\n\n`)
  }
const says = (content) => answers('stop', { content })
const refuses = (status, headers) => (response) =>
  response.writeHead(status, headers).end(JSON.stringify({ error: { message: `status ${status}` } }))

eachStore(
  'a real provider package',
  (test, { open }) => {
    let server
    test.after.each(() => server.close().closeAllConnections())

    /** A model behind a server on loopback, which deals with each request as the next of these does. */
    async function serve(...handlers) {
      const requests = []
      server = createServer((request, response) => {
        void json(request).then((body) => handlers[requests.push({ at: Date.now(), body }) - 1](response))
      })
      await once(server.listen(0, '127.0.0.1'), 'listening')
      const baseURL = `http://127.0.0.1:${server.address().port}`
      return { model: createOpenAICompatible({ name: 'local', baseURL, apiKey: 'key-of-the-test' })('m'), requests }
    }

    test('a streamed tool call is run, and its result, usage and reasoning are kept', async () => {
      const piece = (fields) => ({ tool_calls: [{ index: 0, ...fields }] })
      const { model, requests } = await serve(
        answers(
          'tool_calls',
          { reasoning_content: 'Look first.' },
          piece({ id: 'c1', function: { name: 'read', arguments: '{"path"' } }),
          piece({ function: { arguments: ':"a"}' } }),
        ),
        says('It says é'),
      )
      const store = await open()
      const { session } = await own(store, agentLoop({ model, tools: workspaceTools() }), {
        seed: await snapshot(store, writeTree({ a: 'é' })),
      })
      const { text, totalUsage } = await session.send('What is in a?')
      assert.equal([text, totalUsage.inputTokens, totalUsage.outputTokens], ['It says é', 14, 4])
      const [, assistant, result] = requests[1].body.messages
      assert.equal([assistant.reasoning_content, result.tool_call_id, result.content], ['Look first.', 'c1', '1\té'])
      assert.equal(requests[0].body.tools[0].function.parameters.required, ['path'])
    })

    test('Retry-After is honoured across a crash', async () => {
      const { model, requests } = await serve(refuses(429, { 'retry-after': '1' }), says('at last'), says('at last'))
      const [store, loop] = [await open(), agentLoop({ model, retryDelay: 1e9 })]
      const first = await own(store, loop)
      await first.session.submit('go', KEY)
      const { retryAt } = await eventOf(store, 's', 'step.failed')
      first.crash()
      assert.is((await (await own(store, loop)).session.send('go', KEY)).text, 'at last')
      assert.ok(retryAt >= requests[0].at + 1000 && requests[1].at >= retryAt)
    })

    test('a wait of an hour, given as a date, is kept as given', async () => {
      const time = Math.ceil(Date.now() / 1000 + 3600) * 1000
      const { model } = await serve(
        refuses(503, { 'retry-after-ms': '0' }),
        refuses(429, { 'retry-after': new Date(time).toUTCString() }),
      )
      const store = await open()
      await (await own(store, agentLoop({ model, retryDelay: 1e9 }))).session.submit('go')
      const { retryAt } = await eventOf(store, 's', 'step.failed', ({ error }) => error.message === 'status 429')
      assert.is(Math.floor((retryAt - time) / 60_000), 0)
    })

    test('dropped, truncated and failed streams are retried, and subscribers get one answer', async () => {
      const store = await open()
      const breaks = (content, end) => async (response) => {
        begin(response, { content })
        await eventOf(store, 's', 'turn.emitted', ({ data }) => data === content)
        end(response)
      }
      const { model, requests } = await serve(
        (response) => response.destroy(),
        breaks('dropped', (response) => response.destroy()),
        breaks('truncated', (response) => response.end()),
        breaks('failed', (response) => response.end(`data: {"error":{"message":"overloaded"}}\n\n`)),
        says('whole'),
      )
      const { session } = await own(store, agentLoop({ model, retryDelay: 0 }))
      assert.is((await session.send('go')).text, 'whole')
      const drafts = await collect(draftsIn(readEvents(store, 's')))
      assert.equal(
        drafts.map(({ text }) => text),
        ['dropped', '', 'truncated', '', 'failed', '', 'whole', 'whole'],
      )
      assert.equal(new Set(requests.map(({ body }) => JSON.stringify(body))).size, 1)
    })

    test('a stream that stalls is given up, and tried again', async () => {
      const { model } = await serve((response) => begin(response, { content: 'Once' }), ...Array(9).fill(says('whole')))
      const loop = agentLoop({ model, maxRetries: 9, retryDelay: 0, timeout: { chunkMs: 300 } })
      assert.is((await (await own(await open(), loop)).session.send('go')).text, 'whole')
    })

    test('a refusal is final, retries run out, and neither the prompt nor the key is in the error', async () => {
      const { model, requests } = await serve(refuses(401), refuses(500), refuses(500))
      const store = await open()
      const { session } = await own(
        store,
        agentLoop({ model, instructions: 'the system prompt', maxRetries: 1, retryDelay: 0 }),
      )
      for (const [status, made] of [
        [401, 1],
        [500, 3],
      ]) {
        assert.equal(
          [(await rejects(session.send('go'), 'turn_failed')).cause.statusCode, requests.length],
          [status, made],
        )
      }
      assert.not.match(JSON.stringify(await eventsOf(store, 's')), /key-of-the-test|the system prompt/)
    })

    test('an interrupt hangs up on the provider', async () => {
      const [store, hungUp] = [await open(), gate()]
      const { model } = await serve((response) => begin(response.on('close', hungUp.open), { content: 'Once' }))
      const { session } = await own(store, agentLoop({ model }))
      const { result } = await session.submit('go')
      await eventOf(store, 's', 'turn.emitted')
      await session.interrupt()
      await Promise.all([rejects(result, 'interrupted'), hungUp])
    })
  },
  ['sqlite'],
)
