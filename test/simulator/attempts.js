import { isOutage } from '#internal'

/** Errors that say only that the session has moved, or is moving, to another owner. */
const MOVED = ['session_busy', 'session_lost', 'session_closed', 'root_busy']

const causesOf = (error) => (error ? [error, ...causesOf(error.cause)] : [])

/** Fails the schedule, unless a fault explains the error or its kind is among those allowed. */
export function excuse({ world, wasReplaced }, what, error, allowed = []) {
  // The folder of an owner that has been replaced may be cleared away under it.
  const kinds = [...MOVED, ...allowed, ...(wasReplaced ? ['folder_not_found'] : [])]
  const isAllowed = causesOf(error).some(({ kind }) => kinds.includes(kind))
  if (!isAllowed && !isOutage(error)) world.fail(new Error(`${what} failed: ${error.message}`, { cause: error }))
}

/** Does something in one process, by default any. Resolves to `{ value }`, or to nothing if it did not succeed. */
export async function attempt(world, what, work, { process, allowed } = {}) {
  process ??= await world.anyProcess()
  const result = await process.run(work)
  const { error } = result
  world.note(`${process.name} ${what}: ${'value' in result ? 'done' : (error?.kind ?? 'died')}`)
  if (error?.kind === 'rig_mismatch') world.count('version 1 refuses')
  if (error) excuse(process, what, error, allowed)
  return 'value' in result ? result : undefined
}

export async function insist(world, what, work, options) {
  for (; ; await world.pause()) {
    const done = await attempt(world, what, work, options)
    if (done) return done.value
  }
}
