import { join } from 'node:path'
import { startBelay } from '../support/cli.js'

/** Runs `belay crashtest` on one of the loops beside this file. */
export async function crashtest(loop, ...args) {
  const { code, stdout, stderr } = await startBelay(['crashtest', join(import.meta.dirname, 'loops', loop), ...args])
    .done
  return { code, stdout, stderr, report: args.includes('--json') && stdout ? JSON.parse(stdout) : undefined }
}
