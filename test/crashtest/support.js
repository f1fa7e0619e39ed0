import { execFile } from 'node:child_process'
import { join } from 'node:path'
import { promisify } from 'node:util'

const main = join(import.meta.dirname, '../../dist/cli/main.js')

/** Runs `belay crashtest` on one of the loops beside this file. */
export async function crashtest(loop, ...args) {
  const command = [main, 'crashtest', join(import.meta.dirname, 'loops', loop), ...args]
  const { code = 0, stdout, stderr } = await promisify(execFile)(process.execPath, command).catch((failed) => failed)
  return { code, stdout, stderr, report: args.includes('--json') && stdout ? JSON.parse(stdout) : undefined }
}
