import './kernel.js'
import { disk } from './scheduler.js'

// After those two, whose stand-ins Belay's modules must find in place.
const { randomSegment } = await import('#internal')
const { collect, tellFresh } = await import('./story.js')
const { World } = await import('./world.js')

/** Virtual milliseconds. Faults run out long before, so a schedule that is still going has stalled. */
const DEADLINE = 60_000

async function play(world) {
  const { random, stories } = world
  for (const name of random.chance(0.1) ? ['s', 't'] : ['s']) stories.push(tellFresh(world, name))
  for (let runs = world.placement ? random.pick([0, 0, 0, 1, 2]) : 0; runs > 0; runs--)
    stories.push(world.pause(300).then(() => collect(world)))
  for (const story of stories) await story
  await world.checkRefs()
}

let current
process.on('uncaughtException', (error) => {
  if (!current) throw error
  if (!current.scheduler.current?.isDead) current.fail(error)
})

/** Plays the schedule of one seed in a folder that does not exist yet. Resolves to `{ failure, trace, counts }`. */
export async function runSchedule(seed, dir) {
  disk.mkdirSync(dir)
  const world = (current = new World(seed, dir))
  // Uses up the random bytes that Belay has left from the schedule before.
  randomSegment(4096)
  let isOver = false
  const { scheduler } = world
  scheduler.after(0, undefined, () => void play(world).then(() => (isOver = true)))
  scheduler.after(DEADLINE, undefined, () => world.fail(new Error('The schedule never came to an end.')))
  await scheduler.run(() => isOver || world.failure)
  current = undefined
  disk.rmSync(dir, { recursive: true })
  return world
}
