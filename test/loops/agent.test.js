import { hasToolCall, Output, stepCountIs, ToolLoopAgent, tool } from 'ai'
import { createRig, readEvents, replay, snapshot, withForkOf } from 'belay'
import { agentLoop, asStep, currentStep, draftsIn, usageIn, workspaceTools } from 'belay/ai'
import * as assert from 'uvu/assert'
import { z } from 'zod'
import { collect, gate, never, rejects, until } from '../support/async.js'
import { readTree, scratch, writeTree } from '../support/files.js'
import { eventOf, eventsOf } from '../support/sessions.js'
import { eachStore } from '../support/stores.js'
import { call, finish, KEY, modelOf, own, say, shownTo } from './support.js'

const IS_SDK_7 = 'isStepCount' in (await import('ai'))

const toolOf = (execute, more) => tool({ inputSchema: z.object({ n: z.number().optional() }), execute, ...more })
const memoryOf = (session) => session.view.get().context.memory
const rolesOf = (session) => memoryOf(session).map(({ role }) => role)
const plain = (value) => JSON.parse(JSON.stringify(value))

async function* half() {
  yield* say('Half an').slice(0, -1)
  await never()
}

eachStore(
  'agents',
  (test, { open }) => {
    const start = async (settings, options) => (await own(await open(), agentLoop(settings), options)).session

    test('after a crash no recorded call is made again, and only a tool marked as safe is repeated', async () => {
      const store = await open()
      const [ran, finished] = [[], []]
      const hangs = (name) => toolOf(() => (ran.push(name), currentStep().attempt > 1 ? 'again' : never()))
      const tools = {
        quick: toolOf(() => ran.push('quick')),
        pay: hangs('pay'),
        look: asStep(hangs('look'), { once: false }),
      }
      const model = modelOf(call('quick'), [call('pay'), call('look')], 'all done')
      const loop = agentLoop({
        model,
        tools,
        onStepFinish: ({ stepNumber }) => finished.push(stepNumber),
        onFinish: ({ steps }) => finished.push(`${steps.length} steps`),
      })
      const first = await own(store, loop)
      await first.session.submit('go', KEY)
      await until(() => ran.length === 3)
      first.crash()
      const reply = await (await own(store, loop)).session.send('go', KEY)
      assert.equal([reply.text, reply.totalUsage.totalTokens, model.doStreamCalls.length], ['all done', 39, 3])
      assert.equal(
        [ran, finished],
        [
          ['quick', 'pay', 'look', 'look'],
          [0, 1, 2, '3 steps'],
        ],
      )
      const [quick, pay, look] = shownTo(model)
      assert.equal([quick.value, pay.type, look.value], [1, 'error-text', 'again'])
      assert.match(pay.value, 'outcome is unknown')
      assert.is((await usageIn(readEvents(store, 's'))).inputTokens, 30)
    })

    test('an answer that a crash cut off is withdrawn before the next attempt shows', async () => {
      const store = await open()
      const loop = agentLoop({ model: modelOf(half, 'A whole answer') })
      const first = await own(store, loop)
      await first.session.submit('go', KEY)
      await eventOf(store, 's', 'turn.emitted', ({ data }) => data === ' an')
      first.crash()
      await (await own(store, loop)).session.send('go', KEY)
      const drafts = await collect(draftsIn(readEvents(store, 's')))
      assert.equal(
        drafts.map(({ text }) => text),
        ['Half', 'Half an', '', 'A', 'A whole', 'A whole answer', 'A whole answer'],
      )
      assert.equal(
        [drafts[2].status, drafts.at(-1).status, new Set(drafts.map(({ id }) => id)).size],
        ['withdrawn', 'done', 1],
      )
    })

    test('approvals are questions that outlive their process, and only a clear yes runs the tool', async () => {
      const store = await open()
      const [ran, asked] = [[], []]
      const needsApproval = async ({ n }) => (asked.push(n), n === 5 ? Promise.reject(new Error('no policy')) : n > 0)
      const model = modelOf([0, 1, 2, 3, 4, 5].map((n) => call('pay', { n })))
      const loop = agentLoop({ model, tools: { pay: toolOf(({ n }) => void ran.push(n), { needsApproval }) } })
      const first = await own(store, loop)
      await first.session.submit('go', KEY)
      await eventOf(store, 's', 'step.completed', ({ name }) => name === 'tool pay')
      first.crash()
      const { session } = await own(store, loop)
      const answers = {
        1: 'Yes',
        2: { approved: false, reason: 'too much' },
        3: 'yes, but later',
        4: { approved: true },
      }
      for (const { askId, data } of session.view.get().context.asks.toReversed())
        await session.answer(askId, answers[data.input.n])
      await session.send('go', KEY)
      assert.equal(
        [ran, asked],
        [
          [0, 1, 4],
          [0, 1, 2, 3, 4, 5],
        ],
      )
      assert.equal(
        shownTo(model).map(({ type, reason }) => reason ?? type),
        ['json', 'json', 'too much', 'yes, but later', 'json', 'error-text'],
      )
    })

    test('an interrupt leaves every call with a result, and the next turn goes on from there', async () => {
      const started = gate()
      const tools = {
        quick: toolOf(() => 'ok'),
        slow: toolOf(() => (started.open(), never())),
        gated: toolOf(assert.unreachable, { needsApproval: true }),
      }
      const [store, asked] = [await open(), gate()]
      const model = modelOf(
        [call('quick'), call('slow'), call('quick'), call('gated')],
        half,
        () => (asked.open(), never()),
      )
      const { session } = await own(store, agentLoop({ model, tools }), { files: true })
      for (const [input, reach] of [
        ['one', () => started],
        ['two', () => eventOf(store, 's', 'turn.emitted')],
        ['one that the provider might refuse', () => asked],
      ]) {
        const { result } = await session.submit(input)
        await reach()
        await session.interrupt()
        await rejects(result, 'interrupted')
      }
      assert.is((await session.send('three')).text, 'done')
      assert.equal(
        memoryOf(session).map(({ role, content }) => (role === 'user' ? content : role)),
        ['one', 'assistant', 'tool', 'two', 'three', 'assistant'],
      )
      assert.match(
        shownTo(model)
          .map(({ value, type }) => value ?? type)
          .join('|'),
        /^ok\|.*unknown.*\|.*not run.*\|execution-denied$/,
      )
    })

    test('the conversation rewinds and forks with the files', async () => {
      const store = await open()
      const write = (content) => call('write', { path: 'a', content })
      const model = modelOf(write('one'), 'first', write('two'), 'second')
      const loop = agentLoop({ model, tools: workspaceTools() })
      const { session } = await own(store, loop, { seed: await snapshot(store, writeTree({ a: 'seed' })) })
      await session.send('1')
      const { seq } = await replay(store, 's')
      await session.send('2')
      const fork = await createRig({ store, loop, workspace: { placement: 'per-session', dir: scratch() } }).newSession(
        withForkOf('s', { at: seq }),
      )
      await session.rewind(seq)
      for (const each of [session, fork]) {
        await each.send('3')
        const said = model.doStreamCalls.at(-1).prompt.filter(({ role }) => role === 'user')
        assert.equal([said.map(({ content }) => content[0].text), readTree(each.root)], [['1', '3'], { a: 'one' }])
      }
    })

    test("reasoning, provider metadata and the provider's own tools go back to it as they came", async () => {
      const signed = { acme: { signature: 'abc' } }
      const model = modelOf([
        { type: 'reasoning-start', id: 'r' },
        { type: 'reasoning-delta', id: 'r', delta: 'Hmm' },
        { type: 'reasoning-end', id: 'r', providerMetadata: signed },
        call('web', {}, { toolCallId: 'w', providerExecuted: true }),
        { type: 'tool-result', toolCallId: 'w', toolName: 'web', result: { hits: 2 } },
        call('mine', {}, { toolCallId: 'm', providerMetadata: signed }),
      ])
      const web = { type: 'provider', id: 'acme.web', args: {}, inputSchema: z.object({}) }
      const steps = []
      const session = await start({
        model,
        tools: { web, mine: toolOf(() => 1) },
        onStepFinish: (step) => steps.push(step),
      })
      await session.send('go')
      assert.equal(plain(model.doStreamCalls[1].prompt.slice(1).flatMap(({ content }) => content)), [
        { type: 'reasoning', text: 'Hmm', providerOptions: signed },
        { type: 'tool-call', toolCallId: 'w', toolName: 'web', input: {}, providerExecuted: true },
        { type: 'tool-result', toolCallId: 'w', toolName: 'web', output: { type: 'json', value: { hits: 2 } } },
        { type: 'tool-call', toolCallId: 'm', toolName: 'mine', input: {}, providerOptions: signed },
        {
          type: 'tool-result',
          toolCallId: 'm',
          toolName: 'mine',
          output: { type: 'json', value: 1 },
          providerOptions: signed,
        },
      ])
      assert.equal(
        [steps[0].reasoningText, steps[0].toolResults.map(({ output }) => output)],
        ['Hmm', [{ hits: 2 }, 1]],
      )
    })

    test("the provider's own tools can ask for approval, and give their result a call later", async () => {
      const model = modelOf(
        [
          call('mcp', {}, { toolCallId: 'c', providerExecuted: true }),
          { type: 'tool-approval-request', approvalId: 'a', toolCallId: 'c' },
        ],
        'working',
        [{ type: 'tool-result', toolCallId: 'c', toolName: 'mcp', result: 'late' }, ...say('over')],
      )
      const mcp = {
        type: 'provider',
        id: 'acme.mcp',
        args: {},
        inputSchema: z.object({}),
        supportsDeferredResults: true,
      }
      const session = await start({ model, tools: { mcp } })
      const { result } = await session.submit('go')
      await session.tell('approval', true)
      assert.is((await result).text, 'over')
      assert.equal(plain(shownTo(model)), [{ type: 'tool-approval-response', approvalId: 'a', approved: true }])
    })

    test("the SDK's settings reach the model, and its conditions see the steps so far", async () => {
      const model = modelOf(call('count'), call('count'), call('count'))
      const count = toolOf((_, given) => `${given.experimental_context ?? given.context} ${given.messages.length}`)
      const contextOf = (value) => (IS_SDK_7 ? { toolsContext: { count: value } } : { experimental_context: value })
      const prepareStep = ({ stepNumber, steps, messages }) => {
        messages.at(-1).providerOptions = { acme: { cache: true } }
        return stepNumber === 1 ? { temperature: steps[0].toolResults.length, ...contextOf('new') } : undefined
      }
      const providerOptions = { acme: { effort: 'high' } }
      const session = await start({
        model,
        tools: { count },
        system: 'Be brief.',
        temperature: 0,
        providerOptions,
        prepareStep,
        stopWhen: [hasToolCall('other'), stepCountIs(3)],
        ...contextOf('old'),
      })
      const reply = await session.send('go')
      assert.equal(
        model.doStreamCalls.map(({ temperature }) => temperature),
        [0, 1, 0],
      )
      assert.equal(
        [model.doStreamCalls[0].prompt[0].content, model.doStreamCalls[0].providerOptions],
        ['Be brief.', providerOptions],
      )
      assert.equal(
        [...shownTo(model).map(({ value }) => value), reply.toolResults[0].output, reply.finishReason],
        ['old 1', 'new 3', 'new 5', 'tool-calls'],
      )
    })

    test('prepareStep may change any part of the messages in place, for that call alone', async () => {
      const model = modelOf(call('t'))
      const prepareStep = ({ messages }) => {
        messages[0].content[0].providerOptions.acme.marks++
        messages.at(-1).content.at(-1).providerOptions ??= { acme: { cache: true } }
      }
      const session = await start({ model, tools: { t: toolOf(() => 1) }, prepareStep })
      const part = { type: 'text', text: 'go', providerOptions: { acme: { marks: 0 } } }
      await session.send([{ role: 'user', content: [part] }])
      const [user, , result] = model.doStreamCalls[1].prompt.map(({ content }) => content[0].providerOptions?.acme)
      assert.equal([user, result, memoryOf(session)[0].content], [{ marks: 1 }, { cache: true }, [part]])
    })

    test('a context keeps what cannot be stored, and what prepareStep changed in it, across a crash', async () => {
      const store = await open()
      const contextOf = (value) => (IS_SDK_7 ? { toolsContext: { t: value } } : { experimental_context: value })
      const contextIn = (given) => given.experimental_context ?? given.context ?? given.toolsContext.t
      const model = modelOf(call('t'), call('t', { n: 1 }))
      const describe = ({ db, ...rest }) => `${db.query()} ${JSON.stringify(rest)}`
      const settings = {
        model,
        tools: { t: toolOf((_, given) => describe(contextIn(given)), { needsApproval: ({ n }) => n === 1 }) },
        ...contextOf({ db: { query: () => 'row' }, steps: [], dropped: true }),
        prepareStep(given) {
          const { db, steps } = contextIn(given)
          return contextOf({ db, steps: [...steps, given.stepNumber] })
        },
      }
      const first = await own(store, agentLoop(settings))
      await first.session.submit('go', KEY)
      const { askId } = await eventOf(store, 's', 'ask.opened')
      first.crash()
      const { session } = await own(store, agentLoop(settings))
      await session.answer(askId, true)
      await session.send('go', KEY)
      assert.equal(
        shownTo(model).map(({ value }) => value),
        ['row {"steps":[0]}', 'row {"steps":[0,1]}'],
      )
      await session.shutdown()

      const opening = await own(store, agentLoop({ ...settings, prepareStep: () => contextOf({ db: { query() {} } }) }))
      const { cause } = await rejects(opening.session.send('again'), 'turn_failed')
      assert.equal([cause.kind, model.doStreamCalls.length], ['unstorable_value', 3])
      assert.match(cause.message, '.db.query from prepareStep')
    })

    test('a tool gets the instance that its schema makes, also after a crash, and the model its own words', async () => {
      const store = await open()
      class Money {
        constructor(text) {
          this.cents = () => Number(text) * 100
        }
      }
      const inputSchema = z.object({ price: z.string().transform((text) => new Money(text)) })
      const pay = tool({
        inputSchema,
        needsApproval: ({ price }) => price.cents() > 100,
        execute: ({ price }) => price.cents(),
      })
      const model = modelOf([...say('Paying.'), call('pay', { price: '1' }), call('pay', { price: '5' })])
      const loop = agentLoop({ model, tools: { pay: asStep(pay, ({ price }) => ({ once: price.cents() > 100 })) } })
      const first = await own(store, loop)
      await first.session.submit('go', KEY)
      await eventOf(store, 's', 'step.completed', ({ name }) => name === 'tool pay')
      first.crash()
      const { askId, data } = await eventOf(store, 's', 'ask.opened')
      const { session } = await own(store, loop)
      await session.answer(askId, true)
      await session.send('go', KEY)
      const { prompt, tools } = model.doStreamCalls[1]
      assert.equal(
        [
          shownTo(model).map(({ value }) => value),
          data.input,
          prompt[1].content[2].input,
          tools[0].inputSchema.required,
        ],
        [[100, 500], { price: '5' }, { price: '5' }, ['price']],
      )
    })

    test("instructions from prepareStep last as long as in the SDK's own loop", async () => {
      const [model, plainModel] = [modelOf(call('t')), modelOf(call('t'))]
      const prepareStep = ({ stepNumber }) => (stepNumber === 0 ? { system: 'Replaced.' } : undefined)
      const settings = { instructions: 'First.', tools: { t: toolOf(() => 1) }, prepareStep }
      await (await start({ model, ...settings })).send('go')
      await (await new ToolLoopAgent({ model: plainModel, ...settings }).stream({ prompt: 'go' })).consumeStream()
      const instructionsOf = ({ doStreamCalls }) => doStreamCalls.map(({ prompt }) => prompt[0].content)
      assert.equal(instructionsOf(model), instructionsOf(plainModel))
      assert.equal(instructionsOf(model), ['Replaced.', IS_SDK_7 ? 'Replaced.' : 'First.'])
    })

    test("toolApproval allows, denies or asks, before a tool's own needsApproval", async () => {
      const byName = {
        free: 'approved',
        banned: { type: 'denied', reason: 'Never.' },
        risky: ({ n }) => (n > 1 ? 'user-approval' : undefined),
      }
      const asFunction = ({ toolCall: { toolName, input } }) =>
        toolName === 'risky' ? byName.risky(input) : byName[toolName]
      for (const toolApproval of [byName, asFunction]) {
        const [ran, ended] = [[], []]
        const noting = (name, more) => toolOf(({ n = '' }) => ran.push(name + n), more)
        const tools = {
          free: noting('free', { needsApproval: true }),
          banned: noting('banned'),
          risky: noting('risky'),
        }
        const model = modelOf([call('free'), call('banned'), call('risky', { n: 1 }), call('risky', { n: 2 })])
        const session = await start({
          model,
          tools,
          toolApproval,
          onStepEnd: () => ended.push('step'),
          onEnd: () => ended.push('turn'),
        })
        const { result } = await session.submit('go')
        await session.idle()
        const { asks } = session.view.get().context
        assert.equal(
          asks.map(({ data }) => data.input),
          [{ n: 2 }],
        )
        await session.answer(asks[0].askId, false)
        await result
        assert.equal([ran, shownTo(model)[1].reason, ended], [['free', 'risky1'], 'Never.', ['step', 'step', 'turn']])
        await session.shutdown()
      }
    })

    test('an error in the stream that the provider calls final is not tried again', async () => {
      const failing = (isRetryable) => [
        ...say('Half'),
        { type: 'error', error: Object.assign(new Error('no'), { isRetryable }) },
      ]
      const model = modelOf(failing(true), failing(false))
      const { cause } = await rejects((await start({ model, retryDelay: 0 })).send('go'), 'turn_failed')
      assert.is(cause.message, 'no')
      assert.is(model.doStreamCalls.length, 2)
    })

    test('onFinish is given what the SDK gives it', async () => {
      const seen = []
      const settings = () => ({
        model: modelOf(call('t'), call('t'), '{"n":1}'),
        tools: { t: toolOf(() => 1) },
        output: Output.object({ schema: z.object({ n: z.number() }) }),
        onFinish: (event) =>
          seen.push({
            tokens: [event.usage.totalTokens, event.totalUsage.totalTokens],
            counts: [event.toolCalls.length, event.toolResults.length, event.content.length],
            messages: [event.response.messages.length, event.responseMessages?.length],
            text: [event.text, event.finalStep?.text],
            output: IS_SDK_7 && event.output,
          }),
      })
      await (await new ToolLoopAgent(settings()).stream({ prompt: 'go' })).consumeStream()
      await (await start(settings())).send('go')
      assert.equal(seen[1], seen[0])
      assert.is(seen[1].counts[0], IS_SDK_7 ? 2 : 0)
    })

    test('a callback that throws is on record, and the turn goes on', async () => {
      const store = await open()
      const fail = () => Promise.reject(new Error('metrics are down'))
      const settings = { model: modelOf(call('t')), tools: { t: toolOf(() => 1) }, onStepFinish: fail, onFinish: fail }
      assert.is((await (await own(store, agentLoop(settings))).session.send('go')).text, 'done')
      assert.equal(
        (await eventsOf(store, 's', 'step.failed')).map(({ error }) => error.message),
        Array(3).fill('metrics are down'),
      )
    })

    test('an agent that never stops calling tools is stopped after 20 model calls', async () => {
      const model = modelOf(...Array.from({ length: 30 }, () => call('t')))
      await (await start({ model, tools: { t: toolOf(() => 1) } })).send('go')
      assert.is(model.doStreamCalls.length, 20)
    })

    test('whatever a tool returns or throws, and whatever the model calls, becomes a result', async () => {
      const tools = {
        odd: toolOf(() => ({
          at: new Date(0),
          big: 1n,
          bytes: Buffer.from('hi'),
          row: new (class Row {
            id = 1
          })(),
        })),
        shaped: toolOf(() => ({ long: true }), {
          toModelOutput: ({ output }) => ({ type: 'text', value: `${output.long}` }),
        }),
        stream: toolOf(async function* () {
          yield* [1, 2]
        }),
        fails: toolOf(() => Promise.reject(new Error('broken'))),
      }
      const model = modelOf([
        ...Object.keys(tools).map((name) => call(name)),
        call('unknown'),
        call('odd', { n: 'x' }),
        call('odd', {}, { input: '{' }),
      ])
      await (await start({ model, tools })).send('go')
      const [odd, shaped, stream, fails, ...invalid] = shownTo(model)
      assert.equal(odd.value, { at: '1970-01-01T00:00:00.000Z', big: '1', bytes: 'aGk=', row: { id: 1 } })
      assert.equal([shaped.value, stream.value, fails], ['true', 2, { type: 'error-text', value: 'broken' }])
      assert.equal(
        invalid.map(({ type }) => type),
        Array(3).fill('error-text'),
      )
    })

    test('a call in an answer that ran out of tokens is not run', async () => {
      const session = await start({
        model: modelOf([call('t'), finish('length')]),
        tools: { t: toolOf(assert.unreachable) },
      })
      assert.is((await session.send('go')).finishReason, 'length')
      assert.match(memoryOf(session).at(-1).content[0].output.value, 'not run')
    })

    test('a tool without execute ends the turn, and the next input may give its result', async () => {
      const model = modelOf(call('pick', { n: 1 }), call('pick', { n: 2 }))
      const session = await start({ model, tools: { pick: toolOf(undefined) } })
      const [{ toolCallId, toolName }] = (await session.send('go')).toolCalls
      await session.send([
        {
          role: 'tool',
          content: [{ type: 'tool-result', toolCallId, toolName, output: { type: 'text', value: 'red' } }],
        },
      ])
      await session.send('never mind')
      assert.equal(
        shownTo(model).map(({ value }) => value),
        ['red', 'Nobody gave this call a result.'],
      )
    })

    test('an input whose tool call has an approval and no result is refused, and spoils no later turn', async () => {
      const session = await start({
        model: modelOf(),
        tools: { t: toolOf(assert.unreachable, { needsApproval: true }) },
      })
      const [named, approval] = [
        { toolCallId: 'c', toolName: 't' },
        { toolCallId: 'c', approvalId: 'a' },
      ]
      const history = (approved, ...more) => [
        { role: 'user', content: 'go' },
        {
          role: 'assistant',
          content: [
            { type: 'tool-call', ...named, input: {} },
            { type: 'tool-approval-request', ...approval },
          ],
        },
        { role: 'tool', content: [{ type: 'tool-approval-response', ...approval, approved }, ...more] },
      ]
      for (const approved of [true, false])
        assert.match(
          (await rejects(session.send(history(approved)), 'turn_failed')).message,
          'call c to t has no result',
        )
      await session.send(history(true, { type: 'tool-result', ...named, output: { type: 'text', value: 'ok' } }))
      assert.is((await session.send('next')).text, 'done')
    })

    test('structured output is parsed', async () => {
      const output = Output.object({ schema: z.object({ n: z.number() }) })
      const model = modelOf('{"n": 4}')
      assert.equal((await (await start({ model, output })).send('go')).output, { n: 4 })
      assert.is(model.doStreamCalls[0].responseFormat.type, 'json')
    })

    test('bad settings and inputs are refused, and an input that the provider refuses does not stay', async () => {
      for (const settings of [
        undefined,
        {},
        { model: modelOf(), prompt: 'hi' },
        { model: modelOf(), maxRetries: -1 },
      ]) {
        assert.throws(
          () => agentLoop(settings),
          ({ kind }) => kind === 'invalid_argument',
        )
      }
      const model = modelOf(() => Promise.reject(new Error('too long')))
      const session = await start({ model })
      for (const input of [undefined, '', [], 5, [{ role: 'user' }]])
        assert.is((await rejects(session.send(input), 'turn_failed')).cause.kind, 'invalid_argument')
      assert.is((await rejects(session.send('huge'), 'turn_failed')).cause.message, 'too long')
      await session.send([
        { role: 'user', content: [{ type: 'image', image: Buffer.from('png'), mediaType: 'image/png' }] },
      ])
      await session.send('and now?')
      assert.equal([rolesOf(session), model.doStreamCalls.length], [['user', 'assistant', 'user', 'assistant'], 3])
    })

    test('a late turn of a long conversation journals no more than an early one', async () => {
      const store = await open()
      const sizes = []
      const intercept = (name, proceed, [, given]) => {
        if (name === 'logs.append') sizes[sizes.length - 1] += given.bytes.length
        return proceed()
      }
      const { session } = await own(store, agentLoop({ model: modelOf() }), { intercept })
      for (let turn = 0; turn < 100; turn++) {
        sizes.push(0)
        await session.send(crypto.randomUUID())
      }
      assert.ok(sizes[1] > 0 && sizes.at(-1) < sizes[1] * 1.5, `${sizes[1]} bytes, then ${sizes.at(-1)}`)
      assert.is((await eventsOf(store, 's', 'step.completed')).length, 100)
    })
  },
  ['sqlite'],
)
