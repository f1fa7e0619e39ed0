const running = new Set()

/** Notes a process that a test started, so that it cannot outlive the test's file. */
export function owned(child) {
  running.add(child)
  return child.once('exit', () => running.delete(child))
}

/** For `after.each`. What a failed test left running would keep this process alive, and disturb the next test. */
export const endChildren = () => running.forEach((child) => child.kill('SIGKILL'))

process.on('exit', endChildren)
