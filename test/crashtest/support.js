import { resolve } from 'node:path'
import { PATIENCE } from '../support/async.js'
import { startBelay } from '../support/cli.js'

/** Runs `belay crashtest` on a module, by default one in `loops` beside this file. */
export async function crashtest(loop, ...args) {
  const module = resolve(import.meta.dirname, 'loops', loop)
  const { code, stdout, stderr } = await startBelay(['crashtest', module, '--timeout', `${PATIENCE}ms`, ...args]).done
  return { code, stdout, stderr, report: args.includes('--json') && stdout ? JSON.parse(stdout) : undefined }
}
