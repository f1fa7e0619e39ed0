import { readFileSync } from 'node:fs'
import { Command } from 'commander'
import { test } from 'uvu'
import * as assert from 'uvu/assert'
import { commands } from '../../dist/cli/commands.js'

test('the manual has a section for every command, which names each of its options', async () => {
  const sections = readFileSync(new URL('../../docs/cli.md', import.meta.url), 'utf8').split(/^#+ /m)
  const entries = Object.values(commands).flatMap((group) => Object.entries(group))
  assert.ok(entries.length > 20)
  for (const [name, [, load]] of entries) {
    const command = new Command(name)
    ;(await load()).default(command)
    const section = sections.find((text) => text.startsWith(`${name}\n`))
    assert.ok(section, `${name} has no section`)
    for (const { long } of command.options) assert.ok(section.includes(long), `${name} lacks ${long}`)
  }
})

test.run()
