// A turn's input is a program: `{ name, actions, throws }`.
import { randomEdit } from './trees.js'

/** Enough events for the fold to be cached. */
const BURST = 500

/** A child edits only paths that begin with its name, so that applying it cannot conflict. Nobody answers it. */
export function randomProgram(world, name, { isChild } = {}) {
  const { random, placement, has } = world
  const edit = () => (isChild ? randomEdit(random, `${name}-`) : randomEdit(random))
  const command = () => ({ worker: random.pick(['leader', 'child', 'daemon']), ignoresTerm: random.chance(0.3) })
  let count = 0
  const named = (type, fields) => ({ type, name: `${name}.${++count}`, ...fields })
  const makers = {
    step() {
      const files = placement ? random.weighted({ any: 5, listed: 3, none: 2 }) : 'none'
      return named('step', {
        files,
        edits: files === 'none' ? [] : random.some(0, 2, edit),
        command: has.commands && files !== 'none' && random.chance(0.6) ? command() : undefined,
        pace: random.pick([1, 3, 20]),
        failures: random.pick([0, 0, 0, 0, 1, 2]),
        retry: random.pick([0, 0, 1, 2]),
        once: random.chance(0.15),
        timeout: random.chance(has.clockSteps ? 0.3 : 0.08) ? random.between(1, 30) : undefined,
        emits: random.chance(0.2),
        isLarge: random.chance(0.001),
      })
    },
    sleep: () => named('sleep', { ms: random.pick([0, 5, 40]) }),
    ask: () => named('ask', { timeout: isChild || random.chance(0.3) ? random.between(1, 40) : undefined }),
    unawaited: () => ({ ...makers.step(), isUnawaited: true }),
    together: () => ({ type: 'together', branches: random.some(2, 3, () => random.some(1, 2, waiting)) }),
    addedStep: () => ({ ...makers.step(), since: 2 }),
    spawn: () =>
      named('spawn', {
        // Supervisors take up a child of their own loop, if its parent is slow to.
        loop: random.pick(['programs', 'helper']),
        program: randomProgram(world, `${name}.${++count}`, { isChild: true }),
        branches: [random.some(0, 1, waiting)],
        applies: random.chance(0.8),
      }),
    remember: () => named('remember'),
    forget: () => named('forget'),
    emit: () => named('emit', { times: random.chance(world.damaged === 'cache' ? 0.8 : 0.02) ? BURST : 1 }),
  }
  const waiting = () => makers[random.weighted({ step: 8, sleep: 1, ask: 1 })]()
  const weights = { step: 16, sleep: 2, ask: 3, unawaited: 1, together: 2, remember: 6, forget: 1, emit: 2 }
  if (has.children && !isChild) weights.spawn = 12
  if (has.versions) weights.addedStep = 8
  if (has.clockSteps) weights.sleep = 8
  if (world.damaged === 'cache') weights.emit = 16
  const actions = random.some(1, isChild ? 2 : 4, () => makers[random.weighted(weights)]())
  return { name, actions, throws: random.chance(0.1) }
}

/** What a program does in a turn that this version of the loop began. */
export const actionsFor = ({ actions }, version) => actions.filter(({ since = 1 }) => since <= version)

export const actionsIn = (program, version = Infinity) =>
  actionsFor(program, version).flatMap((action) => [action, ...(action.branches?.flat() ?? [])])

/** What a loop makes of an outcome, short enough to keep. */
export const gistOf = ({ value, error }) => (error ? `${error.kind ?? error.message}` : (value?.token ?? value ?? null))
