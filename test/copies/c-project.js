import { execFileSync, spawnSync } from 'node:child_process'
import * as fs from 'node:fs'
import { join } from 'node:path'
import { createRig, snapshot, withSeedSnapshot } from 'belay'
import { shellLoop } from 'belay/shell'
import { scratch, writeTree } from '../support/files.js'
import { settle } from '../workspace/support.js'

/** Sources of one length, as after a small edit. */
const sourceOf = (word) => `int puts(const char *); int main(void) { puts("${word}"); }\n`

/** A shell line that has the program say another word. It first lets the file system's clock move on. */
export const edit = (word) => `sleep 0.02; printf %s '${sourceOf(word)}' > main.c`

export const sh = (cwd, line) => execFileSync('sh', ['-c', line], { cwd, encoding: 'utf8', stdio: 'pipe' })

/** Built, and saying ONE. Its outputs sort before and after their sources, so no order of writing suits it by luck. */
export async function builtProject(files) {
  const Makefile = 'app: obj/main.o\n\tcc -o $@ $<\nobj/main.o: main.c\n\tmkdir -p obj && cc -c -o $@ $<\n'
  const dir = writeTree({ Makefile, 'main.c': sourceOf('ONE'), ...files })
  sh(dir, 'make')
  await settle()
  return dir
}

export const outputsIn = (cwd) => ['fresh', 'stale'][spawnSync('make', ['-q'], { cwd }).status]

/** What the program says once make has done what it sees fit. */
export const builtWordIn = (dir) => sh(dir, 'make -s && ./app').trim()

/** The time of each entry, in microseconds. */
export function timesIn(dir) {
  const timeOf = (path) => Number(fs.lstatSync(join(dir, path), { bigint: true }).mtimeNs / 1000n)
  return Object.fromEntries(fs.readdirSync(dir, { recursive: true }).map((path) => [path, timeOf(path)]))
}

export const shellRig = (store, workspace) =>
  createRig({
    store,
    loop: shellLoop,
    workspace: { placement: 'per-session', ...workspace, dir: workspace?.dir ?? scratch() },
  })

export const seeded = async (rig, store, dir) => rig.newSession(withSeedSnapshot(await snapshot(store, dir)))

/** Runs a line that must succeed, and returns the session's state after it. */
export async function run(session, line) {
  const { exitCode, stderr } = await session.send(line)
  if (exitCode !== 0) throw new Error(`"${line}" ended with ${exitCode}: ${stderr}`)
  return session.view.get().context
}
