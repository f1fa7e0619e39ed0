// A command that prints 2 GB, and a step that returns 50 MB: the time, and the most memory that the process held.
import { execFileSync } from 'node:child_process'
import { join } from 'node:path'

export function run({ quick = false } = {}) {
  const measure = (kind) =>
    JSON.parse(
      execFileSync(process.execPath, [join(import.meta.dirname, 'drivers/large.js'), kind, quick ? '2e8' : '2e9']),
    )
  return { sqlite: measure('sqlite'), nats: measure('nats') }
}
