// Compiled, never run. Each line that must not compile says so, and fails the test if it does.
import { hasToolCall, type LanguageModel, type ModelMessage, Output, tool } from 'ai'
import { createRig, type Store } from 'belay'
import { agentLoop, asStep as asToolStep, workspaceTools } from 'belay/ai'
import { asStep, currentStep, machineLoop } from 'belay/xstate'
import { fromPromise, setup } from 'xstate'
import { z } from 'zod'

type Same<A, B> = (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false
declare function typeOf<A>(value: A): { is<B>(proof: Same<A, B>): void }
declare const store: Store
declare const model: LanguageModel

const save = fromPromise(async ({ input }: { input: { path: string } }) => `${currentStep().root}/${input.path}`)
const machine = setup({
  types: {
    input: {} as { version: string },
    output: {} as { released: boolean },
    events: {} as { type: 'approve'; by: string },
  },
  actors: { save: asStep(save, ({ path }) => ({ files: [path] })) },
}).createMachine({
  invoke: {
    src: 'save',
    input: { path: 'a' },
    onDone: { actions: ({ event }) => typeOf(event.output).is<string>(true) },
  },
  output: { released: true },
})

const loop = machineLoop(machine, { events: ['approve'] })
const release = await createRig({ store, loop }).newSession()
typeOf(await release.send({ version: '1' })).is<{ released: boolean }>(true)
await loop.tell(release, { type: 'approve', by: 'ops' })
// @ts-expect-error
await release.send({ version: 1 })
// @ts-expect-error
await loop.tell(release, { type: 'approve' })
// @ts-expect-error
machineLoop(machine, { events: ['aprove'] })
// @ts-expect-error
asStep(save, ({ name }) => ({ files: [name] }))

const weather = tool({ inputSchema: z.object({ city: z.string() }), execute: async () => ({ degrees: 20 }) })
const tools = { ...workspaceTools(), weather: asToolStep(weather, ({ city }) => ({ input: city, once: false })) }
const output = Output.object({ schema: z.object({ summary: z.string() }) })
const agent = await createRig({
  store,
  loop: agentLoop({ model, tools, output, stopWhen: hasToolCall('weather') }),
}).newSession()
const reply = await agent.send('hello')
typeOf(reply.output).is<{ summary: string } | undefined>(true)
for (const result of reply.toolResults) {
  if (result.dynamic) continue
  if (result.toolName === 'weather') typeOf(result.output).is<{ degrees: number }>(true)
  if (result.toolName === 'shell') typeOf(result.output.exitCode).is<number>(true)
  if (result.toolName === 'read') typeOf(result.input.path).is<string>(true)
}
declare const messages: ModelMessage[]
const chat = await createRig({ store, loop: agentLoop({ model }) }).newSession()
typeOf((await chat.send(messages)).output).is<string | undefined>(true)
// @ts-expect-error
await agent.send(5)
// @ts-expect-error
agentLoop({ model, tools, activeTools: ['wether'] })
