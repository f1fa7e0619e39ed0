import { createInterface } from 'node:readline'
import { killTrees } from './tree.js'

// A program of its own, which `endWithThisProcess` starts. Each line of its input lists the trees to watch. That input
// ends when its parent does, however that happens.

let latest = '[]'
for await (const line of createInterface(process.stdin)) latest = line
await killTrees(JSON.parse(latest))
