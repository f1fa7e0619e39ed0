// A coding agent that survives being killed: node examples/coding-agent.js [session id]
// Kill it at any point and run it again, and it carries on from there.
import * as belay from 'belay'
import { agentLoop, workspaceTools } from 'belay/ai'
import { scriptedModel } from './coding-agent/scripted-model.js'

const loop = agentLoop({
  name: 'coding-agent',
  model: scriptedModel, // Or a model from any AI SDK provider.
  instructions: 'You fix code. Make the smallest change that works, then run the tests with `node test.mjs`.',
  tools: workspaceTools(),
})
export default loop

// For: belay crashtest examples/coding-agent.js --seed examples/coding-agent/repo
export const inputs = ['The test fails. Fix it.']
export const answer = () => true
// A tool that is cut off is reported to the model, which looks again, so only the conversation's ends must be equal.
export const normalize = (outcome) => ({ ...outcome, memory: [outcome.memory[0], outcome.memory.at(-1)] })

if (process.argv[1] === import.meta.filename) {
  const id = process.argv[2] ?? 'fix-the-test'
  const store = await belay.openStore(belay.defaultLocation())
  const workspace = { placement: 'per-session', dir: belay.defaultSessionsDir(store) }
  const rig = belay.createRig({ store, loop, workspace })
  const seed = belay.withSeedSnapshot(await belay.snapshot(store, `${import.meta.dirname}/coding-agent/repo`))
  const isNew = !(await belay.describeSession(store, id))
  const session = await (isNew ? rig.newSession(belay.withSessionId(id), seed) : rig.resumeSession(id))

  const show = (ask) => ask && console.log(`Allow \`${ask.data.input.command}\`: npx belay answer ${id} approval true`)
  const question = session.view.select(({ asks }) => asks[0])
  question.subscribe(show)
  show(question.get())

  const reply = await session.send(inputs[0], { key: 'fix' })
  console.log(`${reply.text}\nThe files are in ${session.root}`)
  await store.close()
}
