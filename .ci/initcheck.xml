<?xml version="1.0" encoding="utf-8"?>
<!-- The scan kernel waits for a letter in memory of any content; see mailbox.cuh. -->
<ComputeSanitizerOutput>
  <record>
    <kind>Initcheck</kind>
    <what>
      <text>Uninitialized __global__ memory read of size 16 bytes</text>
      <size>16</size>
    </what>
    <where>
      <func>.*scan_kernel.*</func>
    </where>
  </record>
</ComputeSanitizerOutput>
