// LangGraph on its SQLite checkpointer, one thread for each session. Its defaults answer before they fsync, so
// durability is "sync" and SQLite is synchronous=FULL. Its state keeps only the latest value, its fastest case.
import { join } from 'node:path'
import * as h from '../drivers/harness.js'

async function work(file, role) {
  const { Annotation, END, START, StateGraph } = await import('@langchain/langgraph')
  const { SqliteSaver } = await import('@langchain/langgraph-checkpoint-sqlite')
  const checkpointer = SqliteSaver.fromConnString(file)
  const pragma = (text) => checkpointer.db.pragma(text, { simple: true })
  pragma('synchronous=FULL')
  const thread = (id) => ({ configurable: { thread_id: id }, recursionLimit: h.STEPS + 10, durability: 'sync' })
  const graph = () => new StateGraph(Annotation.Root({ input: Annotation(), reply: Annotation(), n: Annotation() }))

  const long = graph()
    .addNode('step', async ({ n }) => ({ reply: await h.longStep(n), n: n + 1 }))
    .addEdge(START, 'step')
    .addEdge('step', 'step')
    .compile({ checkpointer })
  if (role === 'resume') return long.invoke(null, thread('long'))

  const session = graph()
    .addNode('open', () => ({ reply: 'ok' }))
    .addSequence(['a', 'b', 'c'].map((name) => [name, () => ({ reply: h.payload() })]))
    .addConditionalEdges(START, ({ input }) => (input ? 'a' : 'open'), ['a', 'open'])
    .addEdge('open', END)
    .addEdge('c', END)
    .compile({ checkpointer })
  const turn = async (id, input = '') => (await session.invoke({ input }, thread(id))).reply
  h.serve({
    first: () => turn('first'),
    speed: () => h.startsAndTurns({ start: turn, turn }),
    size: async () => pragma('page_count') * pragma('page_size'),
    long: () => long.invoke({ n: 0 }, thread('long')),
  })
}

async function run() {
  const file = join(h.dataFolder(), 'checkpoints.db')
  let worker
  const coldMs = await h.timed(() => (worker = h.startWorker(file)).ask('first'))
  const idleMiB = await h.idleMiB()
  const speed = await worker.ask('speed')
  const recovery = await h.recordAndRecover({
    worker,
    record: () => worker.ask('long'),
    storedBytes: () => worker.ask('size'),
    restart: () => h.startWorker(file, 'resume'),
  })
  return { coldMs, idleMiB, ...speed, ...recovery }
}

await h.drive(run, work)
