import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { appendFileSync, rmSync, statfsSync } from 'node:fs'
import { join } from 'node:path'
import * as assert from 'uvu/assert'
import { scratch } from './files.js'

/**
 * A real file system of this size, mounted in a namespace of its own. Any user can make one where the system allows
 * user namespaces. `via` is the command that runs a program in there, where it is at `dir`.
 */
export async function smallDisk(mebibytes) {
  const dir = scratch()
  const script = `mount -t tmpfs -o size=${mebibytes}m tmpfs "$0" && echo mounted && read line`
  const holder = spawn('unshare', ['-Urm', 'sh', '-c', script, dir], { stdio: ['pipe', 'pipe', 'inherit'] })
  const [said] = await Promise.race([once(holder.stdout, 'data'), once(holder, 'exit')])
  assert.is(String(said), 'mounted\n', 'This test needs unshare, and leave to make user namespaces.')
  const outside = `/proc/${holder.pid}/root${dir}`
  return {
    dir,
    outside,
    via: ['nsenter', '-t', String(holder.pid), '-U', '-m', '--preserve-credentials'],
    room: () => statfsSync(outside).bavail * statfsSync(outside).bsize,
    /** Takes all the room that there is, as another program might. */
    fill: () => assert.throws(() => appendFileSync(join(outside, 'filler'), Buffer.alloc(mebibytes << 20)), /ENOSPC/),
    free: () => rmSync(join(outside, 'filler')),
    unmount: () => holder.stdin.end(),
  }
}
